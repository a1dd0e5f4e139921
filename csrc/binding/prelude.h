// Comes before each of upstream's files in the binding. The order of the includes matters.
#pragma once

#include <cuda_runtime.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
// An old flash.h includes this, and it must not see the macro below. Newer sources define the same
// function another way, so they must not get it.
#ifdef FA_NEEDS_GRAPH_UTILS
#include <ATen/cuda/CUDAGraphsUtils.cuh>
#endif

#include "../common/philox_state.h"

namespace at {

// PyTorch's Philox state has changed layout between releases, and the kernels serve them all.
struct PortablePhiloxState {
    fa::PhiloxState state;

    PortablePhiloxState() = default;

    PortablePhiloxState(const PhiloxCudaState& torch) {
        // Each union holds a value or a pointer; copying its bytes keeps either.
        state.seed.value = torch.seed_.val;
        state.offset.value = torch.offset_.val;
        state.offset_in_graph = torch.offset_intragraph_;
        state.captured = torch.captured_;
    }

    operator PhiloxCudaState() const {
        PhiloxCudaState torch(state.seed.value, state.offset.value);
        torch.offset_intragraph_ = state.offset_in_graph;
        torch.captured_ = state.captured;
        return torch;
    }
};

}  // namespace at

#define PhiloxCudaState PortablePhiloxState
#include "flash.h"
#undef PhiloxCudaState
