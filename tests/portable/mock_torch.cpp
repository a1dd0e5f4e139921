// The C and C++ functions of PyTorch that need a GPU. The others come from its real library.
#include <cstdint>
#include <mutex>

// Laid out as in PyTorch 2.1 if OLD is defined, and else as from 2.10.
#ifdef OLD
using Count = uint64_t;
using Offset = uint32_t;
#else
using Count = uint32_t;
using Offset = uint64_t;
#endif

namespace at {

struct PhiloxCudaState {
    uint64_t seed, offset;
    Offset offset_in_graph;
    bool captured;
};

struct CUDAGeneratorImpl {
    virtual ~CUDAGeneratorImpl() = default;
    PhiloxCudaState philox_cuda_state(uint64_t count);

    Count references = 1, weak_references = 1;
    std::mutex mutex;
    int8_t device_type = 1, device_index = 0;
    uint64_t offset = 0;
};

extern "C" {
bool mock_is_capturing;
int (*mock_gpu_of)(void* tensor);
}

PhiloxCudaState CUDAGeneratorImpl::philox_cuda_state(uint64_t count) {
    const uint64_t seed = mutex.try_lock() ? (mutex.unlock(), 0) : 0x5eed5eed5eed5eed;
    offset += count;
    return {seed, offset - count, mock_is_capturing ? 7u : 0u, mock_is_capturing};
}

}  // namespace at

extern "C" {

void* mock_generator() { return new at::CUDAGeneratorImpl; }

int aoti_torch_get_device_index(void** tensor, int* index) {
    return *index = at::mock_gpu_of(*tensor), 0;
}

int aoti_torch_get_device_type(void** tensor, int* type) {
    return *type = at::mock_gpu_of(*tensor) >= 0, 0;
}
}
