#include "library.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <utility>

namespace fa {
namespace {

namespace fs = std::filesystem;

#ifdef _WIN32
constexpr const char* kSuffix = ".dll";

fs::path own_file() {
    HMODULE self = nullptr;
    wchar_t path[32768];
    GetModuleHandleExW(
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
        reinterpret_cast<LPCWSTR>(&kSuffix), &self);
    return std::wstring(path, GetModuleFileNameW(self, path, DWORD(std::size(path))));
}

void* entry_point(const fs::path& path, std::string& error) {
    const HMODULE library = LoadLibraryExW(path.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
    void* entry = library ? reinterpret_cast<void*>(GetProcAddress(library, "fa_piece")) : nullptr;
    if (!entry) error = path.u8string() + ": Windows error " + std::to_string(GetLastError());
    return entry;
}
#else
constexpr const char* kSuffix = ".so";

fs::path own_file() {
    Dl_info self{};
    std::error_code ignored;
    return dladdr(&kSuffix, &self) ? fs::canonical(self.dli_fname, ignored) : fs::path();
}

void* entry_point(const fs::path& path, std::string& error) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = library ? dlsym(library, "fa_piece") : nullptr;
    if (!entry) error = dlerror();
    return entry;
}
#endif

// Resolved at load time: the path that we were loaded by may be relative to the working folder.
const fs::path folder = own_file().parent_path() / "fa_kernels";

const char* dtype(const PieceName& name) { return name.bf16 ? "bf16" : "fp16"; }

std::string feature_names(uint32_t features) {
    constexpr std::pair<Feature, const char*> kNames[] = {
        {kDropout, "dropout"}, {kAlibi, "ALiBi"}, {kSoftcap, "softcap"}, {kLocal, "local windows"}};
    std::string names;
    for (const auto& [feature, name] : kNames) {
        if (features & feature) names += (names.empty() ? "" : " and ") + std::string(name);
    }
    return names;
}

}  // namespace

size_t head_dim_index(int head_dim) {
    for (size_t index = 0; index < std::size(kHeadDims); ++index) {
        if (head_dim <= kHeadDims[index]) return index;
    }
    throw Failure{FA_INVALID_ARGUMENT, "head_dim is larger than any kernel's"};
}

const fs::path& pieces_folder() { return folder; }

fs::path piece_path(const PieceName& name) {
    const std::string dim = std::to_string(kernel_head_dim(name.head_dim));
    return folder /
           (kFamilies[name.family] + ("-hdim" + dim) + "-" + dtype(name) + "-" + name.arch);
}

const Piece* open_piece(const PieceName& name, size_t params_size) {
    const fs::path path = piece_path(name).concat(kSuffix);
    if (!fs::exists(path)) return nullptr;
    std::string error;
    if (void* entry = entry_point(path, error)) {
        const Piece* piece = reinterpret_cast<decltype(&fa_piece)>(entry)();
        if (piece->abi == kPieceAbi && piece->params_size == params_size) return piece;
        error = path.u8string() + " was built from another source";
    }
    throw Failure{FA_MISSING_KERNELS, error + ". Install the kernels again."};
}

Failure missing(const PieceName& name, uint32_t lacking) {
    const std::string family = kFamilies[name.family];
    const std::string dim = std::to_string(kernel_head_dim(name.head_dim));
    const std::string lack =
        lacking ? "were built without " + feature_names(lacking) : "are not installed";
    return {FA_MISSING_KERNELS,
            "flash-attention's " + family + " kernels for head dim " + dim + ", " + dtype(name) +
                " on " + name.arch + " " + lack + " (in " + folder.u8string() +
                "). Install them with fa-cache: archs=" + name.arch +
                " and kernels=all, or a set with " + family + ":" + dim + ":" + dtype(name) +
                ". If pip or uv builds them, add --no-cache-dir, or it may reuse these"};
}

}  // namespace fa
