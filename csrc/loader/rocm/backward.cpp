#include "backward.h"

namespace fa {

Backward describe_backward(const fa_attention& call, const fa_gradients& gradients,
                           Workspace& workspace) {
    Backward backward{describe<BackwardCall>(call)};
    set_dropout(backward.params, call);
    backward.params.traits.is_deterministic = gradients.deterministic;
    fmha_bwd_args& args = backward.params.args;
    args.max_seqlen_k = call.seqlen_k;
    args.scale = call.scale;
    args.p_undrop = 1 - call.dropout;
    FA_SET_TENSOR(args, do, gradients.dout);
    FA_SET_TENSOR(args, dq, gradients.dq);
    FA_SET_TENSOR(args, dk, gradients.dk);
    FA_SET_TENSOR(args, dv, gradients.dv);

    // The dot products of `out` and `dout`, laid out as softmax_lse is.
    const int64_t rows = call.cu_seqlens_q ? call.total_q : int64_t{call.batch} * call.seqlen_q;
    args.d_ptr = workspace.take(rows * call.heads * sizeof(float));
    args.nhead_stride_lsed = args.seqlen_q;
    args.batch_stride_lsed = lse_batch_stride(call);

    // To be deterministic, each tile of keys adds to an accumulator of its own.
    const int64_t tile_keys = call.head_dim <= 128 ? 128 : 64;
    const int64_t copies = gradients.deterministic ? ceil_div(call.seqlen_k, tile_keys) : 1;
    const int64_t width = int64_t{call.heads} * call.head_dim;
    backward.dq_acc_bytes = copies * rows * width * sizeof(float);
    const fa_tensor dq_acc{workspace.take(backward.dq_acc_bytes), call.seqlen_q * width, width,
                           call.head_dim};
    FA_SET_TENSOR(args, dq_acc, dq_acc);
    args.split_stride_dq_acc = narrow(rows * width);
    return backward;
}

const Piece& launch_backward(const fa_attention& call, Backward& backward, void* stream) {
    const Piece& piece = piece_for(FA_BWD, call, sizeof backward.params);
    check_hip(hipMemsetAsync(backward.params.args.dq_acc_ptr, 0, backward.dq_acc_bytes,
                             static_cast<hipStream_t>(stream)));
    check_hip(piece.launch(&backward.params, stream));
    return piece;
}

}  // namespace fa
