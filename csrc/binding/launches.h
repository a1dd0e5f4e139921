// Sends each of upstream's kernel launches to libfa_kernels. Both bindings include this, after
// flash.h and their own `prepare_launch(params)`.
#pragma once

#include <dlfcn.h>

#include <string>
#include <type_traits>

#include "fa_kernels.h"

namespace {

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

// The loader reads the dtype, the head dim and causality from `params`.
template <class Params>
void launch_piece(fa_family family, Params params, cudaStream_t stream) {
    TORCH_CHECK(loader.launch, "flash_attn is damaged, install it again: ", loader.failure);
    prepare_launch(params);
    TORCH_CHECK(loader.launch(family, &params, sizeof params, stream) == FA_OK,
                loader.last_error());
}

template <fa_family kFamily>
using ParamsOf = std::conditional_t<kFamily == FA_BWD, FA_UPSTREAM::Flash_bwd_params,
                                    FA_UPSTREAM::Flash_fwd_params>;

}  // namespace

namespace cutlass {
struct half_t;
struct bfloat16_t;
}  // namespace cutlass

// Only these instances: any other that a fork calls is in its own files.
#define FA_ENTRY(family, head_dim, bf16, plain, causal, ...)                         \
    template <>                                                                      \
    void FA_UPSTREAM::__VA_ARGS__(::ParamsOf<family>& params, cudaStream_t stream) { \
        launch_piece(family, params, stream);                                        \
    }
#include "entries.inc"
