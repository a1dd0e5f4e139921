// A kernel piece's one export, in front of the template instances in upstream's files.
#include <c10/cuda/CUDAException.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "flash.h"
#include "piece.h"

// Only the names are needed here, and CUTLASS's headers take ten seconds to parse.
namespace cutlass {
struct half_t;
struct bfloat16_t;
}  // namespace cutlass

namespace {

#ifdef FA_BF16
using Storage = __nv_bfloat16;
#else
using Storage = __half;
#endif

#ifdef FA_BWD
using Params = FA_UPSTREAM::Flash_bwd_params;
#else
using Params = FA_UPSTREAM::Flash_fwd_params;
#endif

// From the macros that upstream's code sees, so that a piece cannot claim what it lacks.
constexpr uint32_t kFeatures = 0
#if !defined(FLASHATTENTION_DISABLE_DROPOUT) && !defined(FA_SPLIT)
                               | fa::kDropout
#endif
#ifndef FLASHATTENTION_DISABLE_ALIBI
                               | fa::kAlibi
#endif
#ifndef FLASHATTENTION_DISABLE_SOFTCAP
                               | fa::kSoftcap
#endif
#ifndef FLASHATTENTION_DISABLE_LOCAL
                               | fa::kLocal
#endif
    ;

#if (defined(FLASHATTENTION_DISABLE_UNEVEN_K) || defined(FLASHATTENTION_DISABLE_BACKWARD)) && \
    !defined(FA_LOADER_KNOWS_FLAGS)
#error "The loader cannot tell that this was compiled out. Choose kernels with the kernels setting."
#endif

const char* launch(void* erased, void* stream) {
    Params& params = *static_cast<Params*>(erased);
    void (*run)(Params&, cudaStream_t) = nullptr;
#define FA_ENTRY(family, head_dim, bf16, plain, causal, ...) \
    if (params.is_causal ? causal : plain) run = FA_UPSTREAM::__VA_ARGS__;
#include "entries.inc"
    if (!run) return "this flash-attention source has no kernel for the call's mask";
    try {
        run(params, static_cast<cudaStream_t>(stream));
    } catch (cudaError_t status) {
        return cudaGetErrorString(status);
    }
    return nullptr;
}

#ifdef FA_BWD
// One block for each row of each batch.
__global__ void sum_heads_kernel(const fa::HeadSum sum) {
    const int64_t batch = blockIdx.y, row = blockIdx.x;
    const int width = sum.heads * sum.head_dim;
    const Storage* from =
        static_cast<const Storage*>(sum.from) + (batch * sum.rows + row) * width * sum.group;
    Storage* to = static_cast<Storage*>(sum.to) + batch * sum.batch_stride + row * sum.row_stride;
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        const int head = i / sum.head_dim, column = i % sum.head_dim;
        float total = 0;
        for (int member = 0; member < sum.group; ++member) {
            total += static_cast<float>(from[(head * sum.group + member) * sum.head_dim + column]);
        }
        to[head * sum.head_stride + column] = static_cast<Storage>(total);
    }
}

const char* sum_heads(const fa::HeadSum& sum, void* stream) {
    sum_heads_kernel<<<dim3(sum.rows, sum.batch), 128, 0, static_cast<cudaStream_t>(stream)>>>(sum);
    const cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
#else
constexpr auto sum_heads = nullptr;
#endif

}  // namespace

const fa::Piece* fa_piece() {
    static constexpr fa::Piece piece{fa::kPieceAbi, kFeatures, sizeof(Params), launch, sum_heads};
    return &piece;
}
