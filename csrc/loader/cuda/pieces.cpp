#include "pieces.h"

#include <atomic>
#include <cstdio>

#include "calls.h"
#ifdef FA_HAS_LAUNCHER
#include "cubins.h"
#endif

namespace fa {
namespace {

// Marks a slot whose file was looked for and is not there, so that no call searches twice.
constexpr Piece kAbsent{};
std::atomic<const Piece*> slots[kMaxDevices][std::size(kFamilies)][std::size(kHeadDims)][2];

int current_device() {
    int device = 0;
    const cudaError_t status = cudaGetDevice(&device);
    if (status == cudaErrorInsufficientDriver) {
        throw Failure{FA_CUDA_ERROR, "there is no NVIDIA driver, or none new enough for CUDA " +
                                         std::to_string(CUDART_VERSION / 1000)};
    }
    check_cuda(status);
    require(device < kMaxDevices, "too many devices: hide some with CUDA_VISIBLE_DEVICES");
    return device;
}

int attribute(cudaDeviceAttr which) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, which, current_device()));
    return value;
}

int current_arch() {
    return attribute(cudaDevAttrComputeCapabilityMajor) * 10 +
           attribute(cudaDevAttrComputeCapabilityMinor);
}

PieceName name_for(fa_family family, const ForwardParams& params, int arch) {
    return {family, params.d, params.is_bf16, "sm" + std::to_string(arch)};
}

const Piece* load(fa_family family, const ForwardParams& params) {
    for (const int arch : archs_that_run_on(current_arch())) {
        const PieceName name = name_for(family, params, arch);
#ifdef FA_HAS_LAUNCHER
        if (const Piece* piece = open_cubins(name)) return piece;
#endif
        if (const Piece* piece = open_piece(name, params_size(family))) return piece;
    }
    return &kAbsent;
}

const Piece& installed(fa_family family, const ForwardParams& params) {
    auto& slot = slots[current_device()][family][head_dim_index(params.d)][params.is_bf16];
    const Piece* piece = slot.load(std::memory_order_acquire);
    if (!piece) {
        // Threads that race here load the same files, and either one's result will do.
        piece = load(family, params);
        slot.store(piece, std::memory_order_release);
    }
    return *piece;
}

// Refuses a call that the source's setup.py has compiled out. Its kernels would ignore the feature.
void check_is_compiled_in([[maybe_unused]] fa_family family, const ForwardParams& params) {
    [[maybe_unused]] const uint32_t used = features_used(params);
#define FA_REFUSE(is_needed, what) \
    require(!(is_needed), "this source's setup.py compiles out " what)
#ifdef FLASHATTENTION_DISABLE_DROPOUT
    FA_REFUSE(used & kDropout, "dropout");
#endif
#ifdef FLASHATTENTION_DISABLE_ALIBI
    FA_REFUSE(used & kAlibi, "ALiBi");
#endif
#ifdef FLASHATTENTION_DISABLE_SOFTCAP
    FA_REFUSE(used & kSoftcap, "softcap");
#endif
#ifdef FLASHATTENTION_DISABLE_LOCAL
    FA_REFUSE(used & kLocal, "local windows");
#endif
#ifdef FLASHATTENTION_DISABLE_UNEVEN_K
    FA_REFUSE(params.d != kHeadDims[head_dim_index(params.d)],
              "head dims with no kernel of their own");
#endif
#ifdef FLASHATTENTION_DISABLE_BACKWARD
    FA_REFUSE(family == FA_BWD, "backward");
#endif
}

bool serves(const Piece& piece, const ForwardParams& params) {
    return piece.launch && (features_used(params) & ~piece.features) == 0;
}

// Null unless the install gets kernels at their first call.
const Piece* on_demand([[maybe_unused]] fa_family family, [[maybe_unused]] bool bf16) {
#ifdef FA_HAS_LAUNCHER
    return on_demand_piece(family, bf16);
#else
    return nullptr;
#endif
}

// Runs a call for which splitting the keys is only a choice of speed, with no `split` piece
// installed that serves it.
void launch_split_or_whole(ForwardParams& params, void* stream) {
    check_is_compiled_in(FA_SPLIT, params);
    static std::atomic<bool> has_failed[std::size(kHeadDims)][2];
    std::atomic<bool>& failed = has_failed[head_dim_index(params.d)][params.is_bf16];
    if (const Piece* split = on_demand(FA_SPLIT, params.is_bf16)) {
        const bool has_whole = serves(installed(FA_FWD, params), params);
        try {
            if (!has_whole || !failed) return check_cuda(split->launch(&params, stream));
        } catch (const Failure& failure) {
            if (!has_whole || failure.status != FA_MISSING_KERNELS) throw;
            failed = true;  // what is installed works, so it must not wait for every call to fail
            std::fprintf(stderr,
                         "fa-cache: warning: this process goes on with slower kernels: %s\n",
                         failure.message.c_str());
        }
    }
    params.num_splits = 1;
    check_cuda(piece_for(FA_FWD, params).launch(&params, stream));
}

}  // namespace

int multiprocessors() { return attribute(cudaDevAttrMultiProcessorCount); }

PieceName name_for(fa_family family, const ForwardParams& params) {
    return name_for(family, params, current_arch());
}

// The same conditions as the switches in upstream's launch templates.
uint32_t features_used(const ForwardParams& params) {
    uint32_t used = 0;
    if (params.p_dropout < 1.f) used |= kDropout;
    if (params.alibi_slopes_ptr) used |= kAlibi;
#ifndef FA_LACKS_SOFTCAP
    if (params.softcap > 0.f) used |= kSoftcap;
#endif
    if ((params.window_size_left >= 0 || params.window_size_right >= 0) && !params.is_causal) {
        used |= kLocal;
    }
    return used;
}

const Piece& piece_for(fa_family family, const ForwardParams& params) {
    check_is_compiled_in(family, params);
    // For this case upstream launches nothing, and would leave the gradients unwritten.
    require(family != FA_BWD || params.d <= 192 || params.p_dropout >= 1 ||
                attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) >= 144 * 1024,
            "this GPU has too little shared memory for backward with dropout above head dim 192");
    const Piece& piece = installed(family, params);
    if (serves(piece, params)) return piece;
    if (const Piece* later = on_demand(family, params.is_bf16)) return *later;
    throw missing(name_for(family, params),
                  piece.launch ? features_used(params) & ~piece.features : 0);
}

void launch(fa_family family, ForwardParams& params, void* stream) {
    // Unless the call pages, appends to or indexes a cache, splitting is only a choice of speed.
    const bool needs_split = params.block_table || params.knew_ptr || params.cache_batch_idx;
    if (family == FA_SPLIT && !needs_split && !serves(installed(FA_SPLIT, params), params)) {
        return launch_split_or_whole(params, stream);
    }
    const Piece& piece = piece_for(family, params);
    void* erased = family == FA_BWD ? static_cast<void*>(&static_cast<BackwardParams&>(params))
                                    : static_cast<void*>(&params);
    check_cuda(piece.launch(erased, stream));
}

void launch_upstream_params(fa_family family, void* params, size_t size, void* stream) {
    require(family == FA_FWD || family == FA_SPLIT || family == FA_BWD, "unknown family");
    require(params, "params is null");
    require(size == params_size(family),
            "params comes from another flash.h than this libfa_kernels was built with");
    launch(family,
           family == FA_BWD ? *static_cast<BackwardParams*>(params)
                            : *static_cast<ForwardParams*>(params),
           stream);
}

}  // namespace fa
