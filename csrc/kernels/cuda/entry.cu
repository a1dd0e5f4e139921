// A kernel piece's one export, in front of the two template instances in upstream's files.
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
using Element = cutlass::bfloat16_t;
using Storage = __nv_bfloat16;
#else
using Element = cutlass::half_t;
using Storage = __half;
#endif

#if defined(FA_FWD)
using Params = FLASH_NAMESPACE::Flash_fwd_params;
#define FA_RUN FLASH_NAMESPACE::run_mha_fwd_
#elif defined(FA_SPLIT)
using Params = FLASH_NAMESPACE::Flash_fwd_params;
#define FA_RUN FLASH_NAMESPACE::run_mha_fwd_splitkv_dispatch
#else
using Params = FLASH_NAMESPACE::Flash_bwd_params;
#define FA_RUN FLASH_NAMESPACE::run_mha_bwd_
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

#if defined(FLASHATTENTION_DISABLE_UNEVEN_K) || defined(FLASHATTENTION_DISABLE_BACKWARD)
#error "The loader cannot tell that this was compiled out. Choose kernels with the kernels setting."
#endif

const char* launch(void* erased, void* stream) {
    Params& params = *static_cast<Params*>(erased);
    const auto run =
        params.is_causal ? FA_RUN<Element, FA_HEAD_DIM, true> : FA_RUN<Element, FA_HEAD_DIM, false>;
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
