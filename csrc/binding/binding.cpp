// Upstream's flash_api.cpp, unchanged, with its kernel launches sent to libfa_kernels.
// The order of the includes matters, here and below.
#include <cuda_runtime.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <dlfcn.h>

#include <string>
#include <type_traits>

#include "../common/philox_state.h"
#include "fa_kernels.h"

namespace at {

// PyTorch's Philox state has changed layout between releases, and the kernels serve them all.
struct PortablePhiloxState {
    fa::PhiloxState state;

    PortablePhiloxState() = default;

    PortablePhiloxState(const PhiloxCudaState& torch) {
        // Each union holds a value or a pointer; copying its bytes keeps either.
        state.seed.value = torch.seed_.val;
        state.offset.value = torch.offset_.val;
        state.offset_in_graph = torch.offset_intragraph_;
        state.captured = torch.captured_;
    }

    operator PhiloxCudaState() const {
        PhiloxCudaState torch(state.seed.value, state.offset.value);
        torch.offset_intragraph_ = state.offset_in_graph;
        torch.captured_ = state.captured;
        return torch;
    }
};

}  // namespace at

#define PhiloxCudaState PortablePhiloxState
#include "flash.h"
#undef PhiloxCudaState

namespace {

using ForwardParams = FLASH_NAMESPACE::Flash_fwd_params;

// A source that keeps PyTorch's struct as raw bytes bypasses the conversion above.
static_assert(
    !std::is_array_v<decltype(ForwardParams::philox_args)> ||
        (sizeof(at::PhiloxCudaState::offset_intragraph_) == sizeof(uint64_t) &&
         offsetof(at::PhiloxCudaState, offset_) == offsetof(fa::PhiloxState, offset) &&
         offsetof(at::PhiloxCudaState, captured_) == offsetof(fa::PhiloxState, captured)),
    "this flash-attention source needs a newer PyTorch: the dropout state's layout differs");

struct Loader {
    decltype(&fa_launch) launch = nullptr;
    decltype(&fa_last_error) last_error = nullptr;
    std::string failure;
};

// Opened by path, not linked by name: the process may hold another source's libfa_kernels.
const Loader loader = [] {
    static const char anchor = 0;
    Dl_info self{};
    dladdr(&anchor, &self);
    const std::string module = self.dli_fname;
    const std::string path =
        module.substr(0, module.rfind('/') + 1) + "flash_attn_2_cuda.libs/libfa_kernels.so";
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) return Loader{nullptr, nullptr, dlerror()};
    return Loader{reinterpret_cast<decltype(&fa_launch)>(dlsym(library, "fa_launch")),
                  reinterpret_cast<decltype(&fa_last_error)>(dlsym(library, "fa_last_error")), ""};
}();

template <class Params>
void launch_piece(fa_family family, Params& params, cudaStream_t stream) {
    TORCH_CHECK(loader.launch, "flash_attn is damaged, install it again: ", loader.failure);
    TORCH_CHECK(loader.launch(family, &params, sizeof params, stream) == FA_OK,
                loader.last_error());
}

}  // namespace

// The loader reads the dtype, the head dim and causality from `params`.
namespace FLASH_NAMESPACE {

template <typename T, int Headdim, bool Is_causal>
void run_mha_fwd_(Flash_fwd_params& params, cudaStream_t stream) {
    launch_piece(FA_FWD, params, stream);
}

template <typename T, int Headdim, bool Is_causal>
void run_mha_fwd_splitkv_dispatch(Flash_fwd_params& params, cudaStream_t stream) {
    launch_piece(FA_SPLIT, params, stream);
}

template <typename T, int Headdim, bool Is_causal>
void run_mha_bwd_(Flash_bwd_params& params, cudaStream_t stream) {
    launch_piece(FA_BWD, params, stream);
}

}  // namespace FLASH_NAMESPACE

#include "flash_api.cpp"
