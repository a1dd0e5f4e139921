#include "params.h"

#include <cmath>
#include <cstring>

#include "philox_state.h"

namespace fa {
namespace {

void set_shape(ForwardParams& params, const fa_attention& call) {
    params.is_bf16 = call.dtype == FA_BF16;
    params.b = call.batch;
    params.h = call.heads;
    params.h_k = call.heads_k;
    params.h_h_k_ratio = call.heads / call.heads_k;
    params.seqlen_q = call.seqlen_q;
    params.seqlen_k = call.seqlen_k;
    params.seqlen_q_rounded = ceil_div(call.seqlen_q, 128) * 128;
    params.seqlen_k_rounded = ceil_div(call.seqlen_k, 128) * 128;
    params.d = call.head_dim;
    params.d_rounded = kernel_head_dim(call.head_dim);
    params.page_block_size = 1;
    params.is_seqlens_k_cumulative = true;

    if (!call.cu_seqlens_q) return;
#if defined(FA_LACKS_UNPADDED_LSE) || defined(FA_LACKS_TOTAL_Q)
    require(false,
            "this source pads softmax_lse: variable lengths need flash-attention 2.6 or newer");
#else
    params.cu_seqlens_q = const_cast<int*>(call.cu_seqlens_q);
    params.cu_seqlens_k = const_cast<int*>(call.cu_seqlens_k);
    params.total_q = call.total_q;
    params.unpadded_lse = true;
#endif
}

void set_scale(ForwardParams& params, const fa_attention& call) {
#ifdef FA_LACKS_SOFTCAP
    require(call.softcap == 0, "this source has no softcap: use flash-attention 2.6 or newer");
#else
    // With a cap, the kernels scale by `softcap` before the tanh and by `scale_softmax` after it.
    params.softcap = call.softcap > 0 ? call.scale / call.softcap : 0;
#endif
    params.scale_softmax = call.softcap > 0 ? call.softcap : call.scale;
    params.scale_softmax_log2 = params.scale_softmax * M_LOG2E;
}

void set_mask(ForwardParams& params, const fa_attention& call) {
    params.is_causal = call.causal;
    params.window_size_left = params.window_size_right = -1;
    if (!call.windowed) return;
    // The kernels for local windows apply both limits.
    params.window_size_left = call.window_left >= 0 ? call.window_left : call.seqlen_k;
    params.window_size_right = call.window_right >= 0 ? call.window_right : call.seqlen_q;
}

void set_dropout(ForwardParams& params, const fa_attention& call) {
    const float keep = 1 - call.dropout;
    params.p_dropout = keep;
    params.p_dropout_in_uint8_t = static_cast<uint8_t>(keep * 255.0);
    params.rp_dropout = 1 / keep;
    params.scale_softmax_rp_dropout = params.scale_softmax / keep;
    params.rng_state = call.rng_state;

#ifdef FA_LACKS_PHILOX_ARGS
    require(call.dropout == 0, "this source has no dropout");
#else
    PhiloxState state;
    state.seed.value = call.seed;
    state.offset.value = call.offset;
    static_assert(sizeof params.philox_args == sizeof state, "unknown layout of the dropout state");
    std::memcpy(static_cast<void*>(&params.philox_args), &state, sizeof state);
#endif
}

}  // namespace

ForwardParams describe(const fa_attention& call) {
    ForwardParams params{};
    set_shape(params, call);
    set_scale(params, call);
    set_mask(params, call);
    set_dropout(params, call);
    FA_SET_TENSOR(params, q, call.q);
    FA_SET_TENSOR(params, k, call.k);
    FA_SET_TENSOR(params, v, call.v);
    FA_SET_TENSOR(params, o, call.out);
    params.softmax_lse_ptr = call.softmax_lse;
    params.alibi_slopes_ptr = const_cast<float*>(call.alibi_slopes);
    params.alibi_slopes_batch_stride = call.alibi_batch_stride;
    return params;
}

}  // namespace fa
