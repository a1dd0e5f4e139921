// CUDA's part of a backward call, for common/gradients.cpp.
#pragma once

#include "params.h"

namespace fa {

struct Backward {
    BackwardParams params;
    size_t dq_accum_bytes;
};

// Writes the call in upstream's terms. `gradients` has a dk and a dv for each query head.
Backward describe_backward(const fa_attention& call, const fa_gradients& gradients,
                           Workspace& workspace);

// Queues the kernels, and returns the piece that they are in.
const Piece& launch_backward(const fa_attention& call, Backward& backward, void* stream);

inline void check_launch(const char* error) { check_cuda(error); }

}  // namespace fa
