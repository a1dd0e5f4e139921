#include <algorithm>

#include "calls.h"
#include "params.h"

namespace fa {
namespace {

constexpr int kMaxSplits = 128;  // the most that upstream's combining kernel takes

void set_cache(ForwardParams& params, const fa_attention& call, const fa_kv_cache& cache) {
    check_cache(call, cache);
    params.cu_seqlens_k = const_cast<int*>(cache.seqlens);
    params.is_seqlens_k_cumulative = !cache.seqlens;
    if (cache.block_table) {
        params.block_table = const_cast<int*>(cache.block_table);
        params.block_table_batch_stride = cache.block_table_stride;
        params.page_block_size = cache.page_size;
    }
    if (cache.seqlen_new != 0) {
        // The kernels append only to the tiles that they attend to.
        require(
            call.window_left < 0 || cache.seqlen_new <= int64_t{call.seqlen_q} + call.window_left,
            "with a left window, seqlen_new must be at most seqlen_q + window_left");
        params.seqlen_knew = cache.seqlen_new;
        FA_SET_TENSOR(params, knew, cache.k_new);
        FA_SET_TENSOR(params, vnew, cache.v_new);
    }
}

// With one query a sequence, the heads that share a key head can be the rows of one tile instead,
// which reads the keys once for them all.
void fold_groups_into_rows(ForwardParams& params) {
    const bool depends_on_row = params.window_size_left >= 0 || params.window_size_right >= 0 ||
                                params.alibi_slopes_ptr || params.p_dropout < 1;
    if (params.seqlen_q != 1 || params.cu_seqlens_q || depends_on_row) return;
    const int group = params.h_h_k_ratio;
    params.q_row_stride = params.q_head_stride;
    params.o_row_stride = params.o_head_stride;
    params.q_head_stride *= group;
    params.o_head_stride *= group;
    params.seqlen_q = group;
    params.seqlen_q_rounded = ceil_div(group, 128) * 128;
    params.h = params.h_k;
    params.h_h_k_ratio = 1;
}

// As many splits of the keys as give each multiprocessor the two blocks that it can hold.
int choose_splits(const ForwardParams& params) {
    if (params.cu_seqlens_q || params.p_dropout < 1) return 1;
    // The tiles of upstream's split kernels.
    const int64_t tile_keys = params.d <= 64 ? 256 : params.d <= 128 ? 128 : 64;
    const int64_t blocks = int64_t{params.b} * params.h * ceil_div(params.seqlen_q, 64);
    const int64_t key_tiles = ceil_div(params.seqlen_k, tile_keys);
    const int64_t wanted = std::clamp<int64_t>(2 * multiprocessors() / blocks, 1, kMaxSplits);
    return ceil_div(key_tiles, ceil_div(key_tiles, wanted));  // none of them empty
}

ForwardParams prepare(const fa_attention& call, const fa_kv_cache* cache) {
    ForwardParams params = describe(call);
    if (cache) set_cache(params, call, *cache);
    fold_groups_into_rows(params);
    return params;
}

size_t lse_bytes(const ForwardParams& params) {
    return sizeof(float) * params.b * params.h * params.seqlen_q;
}

void split_keys(ForwardParams& params, Workspace& workspace) {
    params.num_splits = choose_splits(params);
    if (params.num_splits == 1) return;
    params.softmax_lseaccum_ptr = workspace.take(params.num_splits * lse_bytes(params));
    params.oaccum_ptr = workspace.take(params.num_splits * lse_bytes(params) * params.d_rounded);
    // Upstream's combining kernel writes up to 15 floats past the end of this. A part of the
    // workspace has room for them, and the caller's buffer need not.
    params.softmax_lse_ptr = workspace.take(lse_bytes(params));
}

}  // namespace

size_t forward_workspace(const fa_attention& call, const fa_kv_cache* cache) {
    ForwardParams params = prepare(call, cache);
    Workspace workspace;
    split_keys(params, workspace);
    return workspace.used();
}

void forward(const fa_attention& call, const fa_kv_cache* cache, void* memory, size_t bytes,
             void* stream) {
    ForwardParams params = prepare(call, cache);
    cache ? check_pointers(call, *cache) : check_pointers(call);
    if (memory) {
        Workspace workspace(memory);
        split_keys(params, workspace);
        workspace.check(bytes);
    }
    const bool split = params.num_splits > 1 || params.block_table || params.knew_ptr;
    launch(split ? FA_SPLIT : FA_FWD, params, stream);
    if (params.softmax_lse_ptr != call.softmax_lse) {
        check_cuda(cudaMemcpyAsync(call.softmax_lse, params.softmax_lse_ptr, lse_bytes(params),
                                   cudaMemcpyDeviceToDevice, static_cast<cudaStream_t>(stream)));
    }
}

}  // namespace fa
