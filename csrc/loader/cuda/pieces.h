// Finds the kernel piece that can serve a call on the current device, and runs it.
#pragma once

#include <cuda_runtime.h>

#include "flash.h"
#include "library.h"

namespace fa {

using ForwardParams = FA_UPSTREAM::Flash_fwd_params;
using BackwardParams = FA_UPSTREAM::Flash_bwd_params;

inline void check_cuda(const char* error) {
    if (error) throw Failure{FA_CUDA_ERROR, std::string("CUDA error: ") + error};
}

inline void check_cuda(cudaError_t status) {
    check_cuda(status == cudaSuccess ? nullptr : cudaGetErrorString(status));
}

int multiprocessors();

// The piece that would serve `params`, if it were built for the current device's very arch.
PieceName name_for(fa_family family, const ForwardParams& params);

// Those of `Feature` that a call uses.
uint32_t features_used(const ForwardParams& params);

inline size_t params_size(fa_family family) {
    return family == FA_BWD ? sizeof(BackwardParams) : sizeof(ForwardParams);
}

// The piece that has every feature that `params` uses, or gets its kernels as they are called.
// Throws FA_MISSING_KERNELS if there is none.
const Piece& piece_for(fa_family family, const ForwardParams& params);

// For FA_BWD, `params` must be a BackwardParams.
void launch(fa_family family, ForwardParams& params, void* stream);

}  // namespace fa
