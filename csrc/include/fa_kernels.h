/* libfa_kernels: FlashAttention-2 for programs with no PyTorch.
 *
 * Link this library alone. It loads the kernels for the calling thread's current CUDA device from
 * the folder `fa_kernels` beside it, when they are first needed.
 *
 * - Every call is thread-safe, queues its work on `stream` (a cudaStream_t) and returns at once.
 *   None allocates device memory or synchronises, so all can be captured in a CUDA graph.
 * - In an install with kernels=on-demand, a kernel's first call waits until fa-cache has got it.
 *   If that fails the status is FA_MISSING_KERNELS, and a later call tries again.
 * - Every pointer inside a struct is device memory.
 * - Zero-initialise each struct and set its `struct_size`. Zero means "off" or "the default" for
 *   every optional field. Fields are only ever appended, so old programs run on new libraries.
 *
 *     fa_attention call = {sizeof call};
 *     call.dtype = FA_FP16;
 *     ...
 *     if (fa_forward(&call, NULL, 0, stream) != FA_OK) puts(fa_last_error());
 */
#ifndef FA_KERNELS_H
#define FA_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum fa_status {
    FA_OK = 0,
    FA_INVALID_ARGUMENT = 1,
    FA_MISSING_KERNELS = 2, /* the message says what to install */
    FA_CUDA_ERROR = 3,
    FA_INTERNAL_ERROR = 4
} fa_status;

/* Why this thread's last call failed, or "". Valid until the thread's next call. */
const char* fa_last_error(void);

typedef enum fa_dtype { FA_FP16 = 1, FA_BF16 = 2 } fa_dtype;

/* A (batch, rows, heads, head_dim) tensor whose last dimension is contiguous. `data` is aligned to
 * 16 bytes. Strides count elements and are multiples of 8. */
typedef struct fa_tensor {
    void* data;
    int64_t batch_stride, row_stride, head_stride;
} fa_tensor;

/* out = softmax(scale * q k^T) v. Query i sits at key position i + seqlen_k - seqlen_q, so masks
 * are aligned to the last key. A query that sees no key gives zeros. */
typedef struct fa_attention {
    size_t struct_size;
    int32_t dtype; /* an fa_dtype */
    int32_t batch;
    int32_t seqlen_q, seqlen_k;
    int32_t heads;
    int32_t heads_k;  /* divides `heads` (GQA, MQA); default: `heads` */
    int32_t head_dim; /* a multiple of 8, at most 256 */
    fa_tensor q, k, v, out;

    /* Required. The log-sum-exp of each query's scores, which fa_backward reads: contiguous
     * (batch, heads, seqlen_q), or (heads, total_q) with variable lengths. With ALiBi and `causal`
     * together it is shifted by an amount that cancels in the softmax. */
    float* softmax_lse;

    float scale;   /* default: 1 / sqrt(head_dim) */
    float softcap; /* scores become softcap * tanh(score / softcap); not with dropout */

    int32_t causal;
    /* With `windowed`, a query sees this many keys before and after its own; -1 is no limit. */
    int32_t windowed, window_left, window_right;

    /* Adds -slope * |query position - key position|: one slope for each head. */
    const float* alibi_slopes;
    int64_t alibi_batch_stride; /* 0: every batch has the same slopes */

    /* The probability of dropping a weight, in [0, 1). The same seed and offset drop the same
     * weights; advance the offset by batch * heads * 64 for fresh ones. Dropout requires
     * `rng_state`, two words that fa_forward may write. fa_backward needs all three unchanged. */
    float dropout;
    uint64_t seed, offset;
    uint64_t* rng_state;

    /* Variable lengths: sequences lie end to end, and sequence b is rows cu_seqlens[b] to
     * cu_seqlens[b + 1]. Set all four. Batch strides are then ignored, and seqlen_q and seqlen_k
     * must be at least the longest sequence's. */
    const int32_t *cu_seqlens_q, *cu_seqlens_k;
    int32_t total_q, total_k;
} fa_attention;

typedef struct fa_gradients {
    size_t struct_size;
    fa_tensor dout;        /* read */
    fa_tensor dq, dk, dv;  /* written */
    int32_t deterministic; /* the same bits on every run, for more time and workspace */
} fa_gradients;

/* With fa_decode, `k` and `v` of the fa_attention are the cache and seqlen_k is its capacity for
 * one sequence. */
typedef struct fa_kv_cache {
    size_t struct_size;
    const int32_t* seqlens; /* (batch): the rows in use before this call; default: seqlen_k */

    /* A paged cache: `k` and `v` are (pages, page_size, heads_k, head_dim), and row r of sequence b
     * is in page block_table[b * block_table_stride + r / page_size]. */
    const int32_t* block_table;
    int64_t block_table_stride;
    int32_t page_size; /* a multiple of 256 */

    /* Rows to append to the cache first, after `seqlens`. The caller leaves room for them and
     * updates `seqlens` afterwards. */
    int32_t seqlen_new;
    fa_tensor k_new, v_new;
} fa_kv_cache;

/* A workspace is device memory aligned to 16 bytes that a call may overwrite until its work is
 * done. Its size depends on the arguments, but not their pointers' values, and on the device.
 *
 * fa_forward and fa_decode accept a null workspace. With one, a call too small to fill the GPU is
 * split along its keys, which makes long contexts much faster. On ROCm, fa_decode requires one. */

fa_status fa_forward_workspace(const fa_attention* call, size_t* bytes);
fa_status fa_forward(const fa_attention* call, void* workspace, size_t bytes, void* stream);

/* `call` is as it was given to fa_forward, with `out` and `softmax_lse` as that left them. */
fa_status fa_backward_workspace(const fa_attention* call, const fa_gradients* gradients,
                                size_t* bytes);
fa_status fa_backward(const fa_attention* call, const fa_gradients* gradients, void* workspace,
                      size_t bytes, void* stream);

/* No dropout, and no cu_seqlens. Paging and appending need the `split` kernels. */
fa_status fa_decode_workspace(const fa_attention* call, const fa_kv_cache* cache, size_t* bytes);
fa_status fa_decode(const fa_attention* call, const fa_kv_cache* cache, void* workspace,
                    size_t bytes, void* stream);

/* For code that is compiled against upstream's flash.h, of the same source as this library, and
 * fills its structs itself: `params` is a Flash_fwd_params, or a Flash_bwd_params for FA_BWD, and
 * `size` is its sizeof. FA_SPLIT runs the `fwd` kernels if only they can serve the call. */
typedef enum fa_family { FA_FWD = 0, FA_SPLIT = 1, FA_BWD = 2 } fa_family;
fa_status fa_launch(fa_family family, void* params, size_t size, void* stream);

#ifdef __cplusplus
}
#endif
#endif
