#include "cubins.h"

#include <fstream>
#include <set>

#include "launch.h"
#include "pieces.h"

// Only the names are needed here, and CUTLASS's headers take seconds to parse.
namespace cutlass {
struct half_t;
struct bfloat16_t;
}  // namespace cutlass

namespace fa {
namespace {

using Entry = decltype(Piece::launch);

template <class Params, auto kPlain, auto kCausal>
const char* enter(void* erased, void* stream) {
    Params& params = *static_cast<Params*>(erased);
    (params.is_causal ? kCausal : kPlain)(params, static_cast<cudaStream_t>(stream));
    return nullptr;
}

// Upstream's host code for one family, dtype and head dim.
template <class T, int... kDims>
Entry entry_for(const PieceName& name) {
    using namespace FLASH_NAMESPACE;
    static constexpr Entry kEntries[][std::size(kFamilies)] = {{
        enter<ForwardParams, run_mha_fwd_<T, kDims, false>, run_mha_fwd_<T, kDims, true>>,
        enter<ForwardParams, run_mha_fwd_splitkv_dispatch<T, kDims, false>,
              run_mha_fwd_splitkv_dispatch<T, kDims, true>>,
        enter<BackwardParams, run_mha_bwd_<T, kDims, false>, run_mha_bwd_<T, kDims, true>>,
    }...};
    return kEntries[head_dim_index(name.head_dim)][name.family];
}

uint32_t features_among(const std::set<std::string>& words) {
    constexpr std::pair<Feature, const char*> kWords[] = {
        {kDropout, "dropout"}, {kAlibi, "alibi"}, {kSoftcap, "softcap"}, {kLocal, "local"}};
    uint32_t features = 0;
    for (const auto& [feature, word] : kWords) features |= words.count(word) ? feature : 0u;
    return features;
}

}  // namespace

const Piece* open_cubins(const PieceName& name, size_t params_size) {
    const std::filesystem::path folder = piece_path(name);
    std::ifstream listing(folder / "features.txt");
    if (!listing) return nullptr;
    const std::set<std::string> words{std::istream_iterator<std::string>(listing), {}};
    for (const char* file : {"plain.cubin", "causal.cubin"}) {
        const std::string path = (folder / file).string();
        try {
            load_cubin({path, params_size, words.count("short-philox") != 0});
        } catch (const Failure& failure) {
            throw Failure{FA_MISSING_KERNELS,
                          path + ": " + failure.message + ". Install the kernels again."};
        }
    }
    const Entry entry = name.bf16 ? entry_for<cutlass::bfloat16_t, FA_HEAD_DIMS>(name)
                                  : entry_for<cutlass::half_t, FA_HEAD_DIMS>(name);
    return new Piece{kPieceAbi, features_among(words), params_size, entry,
                     name.bf16 ? sum_heads<true> : sum_heads<false>};
}

}  // namespace fa
