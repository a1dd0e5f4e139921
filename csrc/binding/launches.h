// Sends each of upstream's kernel launches to libfa_kernels. Both bindings include this, after
// flash.h and their own `prepare_launch(params)`.
#pragma once

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <string>
#include <type_traits>

#include "fa_kernels.h"

namespace {

struct Loader {
    decltype(&fa_launch) launch = nullptr;
    decltype(&fa_last_error) last_error = nullptr;
    std::string failure;
};

const char anchor = 0;  // an address in this module

// Opened by path, not linked by name: the process may hold another source's libfa_kernels.
#ifdef _WIN32
Loader open_loader() {
    HMODULE self = nullptr;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, LPCWSTR(&anchor), &self);
    std::wstring path(32768, 0);
    path.resize(GetModuleFileNameW(self, path.data(), path.size()));
    path.replace(path.rfind(L'\\') + 1, path.npos, L"flash_attn_2_cuda.libs\\fa_kernels.dll");
    const HMODULE library = LoadLibraryW(path.c_str());
    if (!library) return {nullptr, nullptr, "Windows error " + std::to_string(GetLastError())};
    return {reinterpret_cast<decltype(&fa_launch)>(GetProcAddress(library, "fa_launch")),
            reinterpret_cast<decltype(&fa_last_error)>(GetProcAddress(library, "fa_last_error")),
            ""};
}

// At the first launch, since Windows lets no library open another while it is being loaded itself.
const Loader& get_loader() {
    static const Loader opened = open_loader();
    return opened;
}
#else
const Loader opened = [] {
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

const Loader& get_loader() { return opened; }
#endif

// The loader reads the dtype, the head dim and causality from `params`.
template <class Params>
void launch_piece(fa_family family, Params params, cudaStream_t stream) {
    const Loader& loader = get_loader();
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
