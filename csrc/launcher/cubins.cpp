#include "cubins.h"

#include <fstream>
#include <iterator>
#include <set>

#include "entries.h"
#include "launch.h"
#include "on_demand.h"
#include "pieces.h"

namespace fa {
namespace {

constexpr std::pair<Feature, const char*> kWords[] = {
    {kDropout, "dropout"}, {kAlibi, "alibi"}, {kSoftcap, "softcap"}, {kLocal, "local"}};

uint32_t features_among(const std::set<std::string>& words) {
    uint32_t features = 0;
    for (const auto& [feature, word] : kWords) features |= words.count(word) ? feature : 0u;
    return features;
}

}  // namespace

const Piece* open_cubins(const PieceName& name) {
    const std::filesystem::path folder = piece_path(name);
    std::ifstream listing(folder / "features.txt");
    if (!listing) return nullptr;
    const std::set<std::string> words{std::istream_iterator<std::string>(listing), {}};
    const ParamsForm form{params_size(name.family), words.count("short-philox") != 0};
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
        const std::filesystem::path& path = file.path();
        try {
            if (path.extension() == ".cubin") load_cubin_file(path, form);
        } catch (const Failure& failure) {
            throw Failure{FA_MISSING_KERNELS, path.u8string() + ": " + failure.message +
                                                  ". Install the kernels again."};
        }
    }
    return new Piece(launcher_piece(name.family, name.bf16, features_among(words)));
}

const Piece* on_demand_piece(fa_family family, bool bf16) {
    const auto piece = [](fa_family of, bool is_bf16) { return launcher_piece(of, is_bf16, ~0u); };
    static const Piece pieces[][2] = {{piece(FA_FWD, false), piece(FA_FWD, true)},
                                      {piece(FA_SPLIT, false), piece(FA_SPLIT, true)},
                                      {piece(FA_BWD, false), piece(FA_BWD, true)}};
    return is_on_demand() ? &pieces[family][bf16] : nullptr;
}

std::string feature_words(uint32_t features) {
    std::string words;
    for (const auto& [feature, word] : kWords) {
        if (features & feature) words += (words.empty() ? "" : ",") + std::string(word);
    }
    return words;
}

}  // namespace fa
