#include "backward.h"

namespace fa {

Backward describe_backward(const fa_attention& call, const fa_gradients& gradients,
                           Workspace& workspace) {
    Backward backward{};
    BackwardParams& params = backward.params;
    static_cast<ForwardParams&>(params) = describe(call);
    FA_SET_TENSOR(params, do, gradients.dout);
    FA_SET_TENSOR(params, dq, gradients.dq);
    FA_SET_TENSOR(params, dk, gradients.dk);
    FA_SET_TENSOR(params, dv, gradients.dv);

    // Upstream's accumulators pad each sequence to whole tiles of 128 rows.
    const size_t rows = call.cu_seqlens_q ? call.total_q + size_t{128} * call.batch
                                          : size_t(call.batch) * params.seqlen_q_rounded;
    const size_t accumulator = rows * params.h * params.d_rounded;
    // To be deterministic, each block that shares a head adds to an accumulator of its own.
    params.deterministic = gradients.deterministic != 0;
    const size_t copies =
        params.deterministic ? ceil_div(multiprocessors(), int64_t{params.b} * params.h) : 1;
    params.dq_accum_split_stride = params.deterministic ? accumulator : 0;
    backward.dq_accum_bytes = copies * accumulator * sizeof(float);
    params.dq_accum_ptr = workspace.take(backward.dq_accum_bytes);
    params.dsoftmax_sum = workspace.take(rows * params.h * sizeof(float));

    // The kernels read the generator's state even when they drop nothing.
    void* unused_state = workspace.take(2 * sizeof(uint64_t));
    if (!params.rng_state) params.rng_state = static_cast<uint64_t*>(unused_state);
    return backward;
}

const Piece& launch_backward(const fa_attention&, Backward& backward, void* stream) {
    BackwardParams& params = backward.params;
    const Piece& piece = piece_for(FA_BWD, params);
    if (params.deterministic) {
        check_cuda(cudaMemsetAsync(params.dq_accum_ptr, 0, backward.dq_accum_bytes,
                                   static_cast<cudaStream_t>(stream)));
    }
    check_cuda(piece.launch(&params, stream));
    return piece;
}

}  // namespace fa
