// ROCm's part of a backward call, for common/gradients.cpp. cuda/backward.h explains each function.
#pragma once

#include "arguments.h"
#include "backward_call.h"
#include "workspace.h"

namespace fa {

struct Backward {
    BackwardCall params;
    size_t dq_acc_bytes;
};

Backward describe_backward(const fa_attention& call, const fa_gradients& gradients,
                           Workspace& workspace);
const Piece& launch_backward(const fa_attention& call, Backward& backward, void* stream);
inline void check_launch(const char* error) { check_hip(error); }

}  // namespace fa
