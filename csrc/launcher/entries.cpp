#include "entries.h"

#include "on_demand.h"
#include "pieces.h"

// Only the names are needed here, and CUTLASS's headers take seconds to parse.
namespace cutlass {
struct half_t;
struct bfloat16_t;
}  // namespace cutlass

namespace fa {
namespace {

using Entry = void (*)(void* params, void* stream);

template <class Params, void (*kRun)(Params&, cudaStream_t)>
void enter(void* params, void* stream) {
    kRun(*static_cast<Params*>(params), static_cast<cudaStream_t>(stream));
}

template <fa_family kFamily>
using ParamsOf = std::conditional_t<kFamily == FA_BWD, BackwardParams, ForwardParams>;

// By family, head dim, dtype and causality. Null where the source has no such file.
Entry entries[std::size(kFamilies)][std::size(kHeadDims)][2][2];

[[maybe_unused]] const bool are_entries_listed = [] {
#define FA_ENTRY(family, head_dim, bf16, plain, causal, ...)             \
    for (const bool is_causal : {false, true}) {                         \
        if (is_causal ? causal : plain) {                                \
            entries[family][head_dim_index(head_dim)][bf16][is_causal] = \
                enter<ParamsOf<family>, FA_UPSTREAM::__VA_ARGS__>;       \
        }                                                                \
    }
#include "entries.inc"
    return true;
}();

template <fa_family kFamily>
const char* launch(void* params, void* stream) {
    const CurrentCall call(kFamily, params);
    run_host_code(kFamily, params, stream);
    return nullptr;
}

}  // namespace

Piece launcher_piece(fa_family family, bool bf16, uint32_t features) {
    constexpr decltype(Piece::launch) kLaunches[] = {launch<FA_FWD>, launch<FA_SPLIT>,
                                                     launch<FA_BWD>};
    return {kPieceAbi, features, params_size(family), kLaunches[family],
            bf16 ? sum_heads<true> : sum_heads<false>};
}

void run_host_code(fa_family family, void* erased, void* stream) {
    const ForwardParams& params = *static_cast<ForwardParams*>(erased);
    const Entry entry = entries[family][head_dim_index(params.d)][params.is_bf16][params.is_causal];
    if (!entry) {
        throw Failure{FA_MISSING_KERNELS, std::string("this flash-attention source has no ") +
                                              kFamilies[family] +
                                              " file for the call's head dim, dtype and mask"};
    }
    entry(erased, stream);
}

}  // namespace fa
