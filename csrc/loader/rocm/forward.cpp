#include "arguments.h"
#include "calls.h"
#include "forward_call.h"
#include "workspace.h"

namespace fa {
namespace {

template <class Call>
Call describe_forward(const fa_attention& call) {
    Call result = describe<Call>(call);
    result.traits.is_v_rowmajor = result.traits.has_lse = true;
    result.args.scale_s = call.scale;
    result.args.scale_p = result.args.scale_o = 1;
    result.args.nhead_stride_lse = result.args.seqlen_q;
    result.args.batch_stride_lse = lse_batch_stride(call);
    return result;
}

template <class Arguments>
void set_cache(Arguments& args, const fa_kv_cache& cache) {
    args.seqlen_k_ptr = cache.seqlens;
    if (!cache.block_table) return;
    args.block_table_ptr = const_cast<int32_t*>(cache.block_table);
    args.batch_stride_block_table = narrow(cache.block_table_stride);
    args.page_block_size = cache.page_size;
}

fmha_fwd_appendkv_args describe_append(const fa_attention& call, const fa_kv_cache& cache) {
    fmha_fwd_appendkv_args args{};
    FA_SET_TENSOR(args, q, call.q);
    FA_SET_TENSOR(args, k, call.k);
    FA_SET_TENSOR(args, v, call.v);
    FA_SET_TENSOR(args, knew, cache.k_new);
    FA_SET_TENSOR(args, vnew, cache.v_new);
    set_cache(args, cache);
    args.batch = call.batch;
    args.seqlen_q = call.seqlen_q;
    args.seqlen_knew = cache.seqlen_new;
    args.hdim_q = args.hdim_v = call.head_dim;
    args.nhead_q = call.heads;
    args.nhead_k = call.heads_k;
    args.has_mask = call.windowed;
    return args;
}

// Only the split kernels take a length for each sequence. Like upstream, we give them one split.
SplitCall describe_decode(const fa_attention& call, const fa_kv_cache& cache,
                          Workspace& workspace) {
    check_cache(call, cache);
    SplitCall result = describe_forward<SplitCall>(call);
    fmha_fwd_splitkv_args& args = result.args;
    set_cache(args, cache);
    args.num_splits = 1;
    // Contiguous (batch, heads, seqlen_q) and (batch, heads, seqlen_q, head_dim).
    const int64_t rows = int64_t{call.batch} * args.batch_stride_lse;
    args.lse_acc_ptr = workspace.take(rows * sizeof(float));
    args.nhead_stride_lse_acc = args.nhead_stride_lse;
    args.batch_stride_lse_acc = args.batch_stride_lse;
    args.split_stride_lse_acc = narrow(rows);
    args.o_acc_ptr = workspace.take(rows * call.head_dim * sizeof(float));
    args.split_stride_o_acc = narrow(rows * call.head_dim);
    args.batch_stride_o_acc = args.batch_stride_lse * call.head_dim;
    args.nhead_stride_o_acc = call.seqlen_q * call.head_dim;
    args.stride_o_acc = call.head_dim;
    if (cache.seqlen_new) {
        result.append = describe_append(call, cache);
        args.seqlen_k_ptr = workspace.take(call.batch * sizeof(int32_t));
    }
    return result;
}

}  // namespace

size_t forward_workspace(const fa_attention& call, const fa_kv_cache* cache) {
    Workspace workspace;
    if (cache) describe_decode(call, *cache, workspace);
    return workspace.used();
}

void forward(const fa_attention& call, const fa_kv_cache* cache, void* memory, size_t bytes,
             void* stream) {
    if (cache) {
        Workspace workspace(memory);
        SplitCall params = describe_decode(call, *cache, workspace);
        check_pointers(call, *cache);
        workspace.check(bytes);
        check_hip(piece_for(FA_SPLIT, call, sizeof params).launch(&params, stream));
    } else {
        ForwardCall params = describe_forward<ForwardCall>(call);
        set_dropout(params, call);
        check_pointers(call);
        check_hip(piece_for(FA_FWD, call, sizeof params).launch(&params, stream));
    }
}

}  // namespace fa
