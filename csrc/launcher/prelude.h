// Comes before upstream's launch templates, and makes them host code for GCC and Clang.
#pragma once

#include <cuda_runtime.h>

#include <tuple>

#include "flash.h"
#include "launch.h"

// A kernel is an empty function here. The tag is in its symbol, where list_kernels.cmake finds it.
#undef __global__
#define __global__ [[gnu::abi_tag("fa_kernel")]]

#define cudaFuncSetAttribute(kernel, attribute, ...) \
    ::fa::set_attribute(reinterpret_cast<const void*>(kernel), attribute, __VA_ARGS__)

namespace fa {

// `kernel<<<grid, block, bytes, stream>>>(arguments)` is rewritten as
// `kernel | Launch(grid, block, bytes, stream)(arguments)`.
class Launch {
  public:
    template <class... Arguments>
    struct Call {
        Shape shape;
        std::tuple<Arguments&&...> arguments;
    };

    Launch(const dim3& grid, const dim3& block, size_t shared_bytes = 0,
           cudaStream_t stream = nullptr)
        : shape_{grid, block, shared_bytes, stream} {}

    template <class... Arguments>
    Call<Arguments...> operator()(Arguments&&... arguments) const {
        return {shape_, {std::forward<Arguments>(arguments)...}};
    }

  private:
    Shape shape_;
};

template <class... Parameters, class... Arguments>
void operator|(void (*kernel)(Parameters...), Launch::Call<Arguments...>&& call) {
    const auto launch = [&](Parameters... values) {  // converted as in a call of the kernel
        void* pointers[] = {&values...};
        launch_kernel(reinterpret_cast<const void*>(kernel), call.shape, pointers);
    };
    std::apply(launch, std::move(call.arguments));
}

// Their symbols tell list_kernels.cmake the sizes, with no need to run what was compiled.
template <size_t kForward, size_t kBackward>
[[gnu::used]] void params_sizes() {}
template void
params_sizes<sizeof(FA_UPSTREAM::Flash_fwd_params), sizeof(FA_UPSTREAM::Flash_bwd_params)>();

}  // namespace fa
