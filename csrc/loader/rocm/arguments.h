// Writes an fa_attention in Composable Kernel's terms, as far as its structs agree on them.
#pragma once

#include <climits>

#include "bias.hpp"
#include "mask.hpp"
#include "pieces.h"

// Its structs spell each tensor as four fields with a common suffix.
#define FA_SET_TENSOR(args, name, tensor)                                                 \
    do {                                                                                  \
        args.name##_ptr = (tensor).data;                                                  \
        args.stride_##name = narrow((tensor).row_stride);                                 \
        args.nhead_stride_##name = narrow((tensor).head_stride);                          \
        args.batch_stride_##name = call.cu_seqlens_q ? 0 : narrow((tensor).batch_stride); \
    } while (false)

namespace fa {

inline ck_tile::index_t narrow(int64_t stride) {
    require(stride >= 0 && stride <= INT_MAX, "on ROCm, strides must be from 0 to 2^31 - 1");
    return static_cast<ck_tile::index_t>(stride);
}

// Of softmax_lse.
inline ck_tile::index_t lse_batch_stride(const fa_attention& call) {
    return call.cu_seqlens_q ? 0 : narrow(int64_t{call.heads} * call.seqlen_q);
}

template <class Call>
Call describe(const fa_attention& call) {
    if (call.softcap > 0) refuse("softcap");
    const bool varlen = call.cu_seqlens_q;
    Call result{};
    auto& traits = result.traits;
    traits.hdim_q = traits.hdim_v = call.head_dim;
    traits.data_type = call.dtype == FA_BF16 ? "bf16" : "fp16";
    traits.is_group_mode = varlen;
    traits.mask_type = call.windowed ? mask_enum::mask_bottom_right : mask_enum::no_mask;
    traits.bias_type = call.alibi_slopes ? bias_enum::alibi : bias_enum::no_bias;

    auto& args = result.args;
    FA_SET_TENSOR(args, q, call.q);
    FA_SET_TENSOR(args, k, call.k);
    FA_SET_TENSOR(args, v, call.v);
    FA_SET_TENSOR(args, o, call.out);
    args.batch = call.batch;
    args.seqlen_q = varlen ? call.total_q : call.seqlen_q;
    args.seqlen_k = varlen ? call.total_k : call.seqlen_k;
    args.max_seqlen_q = call.seqlen_q;
    args.seqstart_q_ptr = call.cu_seqlens_q;
    args.seqstart_k_ptr = call.cu_seqlens_k;
    args.hdim_q = args.hdim_v = call.head_dim;
    args.nhead_q = call.heads;
    args.nhead_k = call.heads_k;
    args.lse_ptr = call.softmax_lse;
    args.bias_ptr = call.alibi_slopes;
    args.stride_bias = narrow(call.alibi_batch_stride);
    args.mask_type = static_cast<ck_tile::index_t>(traits.mask_type);
    args.window_size_left = call.window_left;
    args.window_size_right = call.window_right;
    return result;
}

// The backward kernels take the same seed and offset again, so `rng_state` goes unused.
template <class Call>
void set_dropout(Call& described, const fa_attention& call) {
    described.traits.has_dropout = call.dropout > 0;
    described.args.p_drop = call.dropout;
    described.args.drop_seed_offset = std::pair<uint64_t, uint64_t>(call.seed, call.offset);
}

}  // namespace fa
