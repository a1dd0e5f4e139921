// Upstream's flash_api.cpp, unchanged, as a module for one PyTorch and one Python.
#include "prelude.h"

#include <cstring>
#include <type_traits>

namespace {

// Whether the source keeps PyTorch's struct as raw bytes, which prelude.h does not convert.
template <class Params, class = void>
constexpr bool kHasRawPhilox = false;
template <class Params>
constexpr bool kHasRawPhilox<Params, std::void_t<decltype(Params::philox_args[0])>> = true;

#ifdef FA_HAS_EXTRA_KERNELS
// Those are called directly, so nothing converts it for them.
static_assert(!kHasRawPhilox<FA_UPSTREAM::Flash_fwd_params> ||
                  sizeof(at::PhiloxCudaState) == sizeof(fa::PhiloxState),
              "this flash-attention source needs PyTorch 2.10 or newer, for its dropout state");
#endif

template <class Params>
void prepare_launch([[maybe_unused]] Params& params) {
    if constexpr (kHasRawPhilox<Params>) {
        const at::PortablePhiloxState portable(
            *reinterpret_cast<const at::PhiloxCudaState*>(params.philox_args));
        static_assert(sizeof params.philox_args >= sizeof portable.state);
        std::memcpy(params.philox_args, &portable.state, sizeof portable.state);
    }
}

}  // namespace

#include "launches.h"

#include "flash_api.cpp"
