// The current GPU and its stream: PyTorch's guard, and the little of CUDA's runtime that upstream
// calls, over the driver. These throw instead of returning an error.
#pragma once

#include "../loader/common/driver.h"
#include "tensor.h"

using cudaStream_t = struct CUstream_st*;
enum cudaError_t { cudaSuccess };
enum cudaDeviceAttr {
    cudaDevAttrMultiProcessorCount = 16,
    cudaDevAttrComputeCapabilityMajor = 75,
    cudaDevAttrComputeCapabilityMinor = 76,
};

// Only these fields, so that reading one which is not filled in fails to compile.
struct cudaDeviceProp {
    int major, minor, multiProcessorCount;
};

inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }

inline cudaError_t cudaGetDevice(int* device) {
    return *device = fa::Call::current().device(), cudaSuccess;
}

namespace fa {

// Read once for each GPU. The interpreter's lock guards the list.
inline cudaDeviceProp* properties_of(int device) {
    static auto& known = *new std::vector<cudaDeviceProp*>;
    if (size_t(device) < known.size() && known[device]) return known[device];
    driver::current_device();  // which starts the driver
    cudaDeviceProp read;
    driver::cuDeviceGetAttribute(&read.major, cudaDevAttrComputeCapabilityMajor, device);
    driver::cuDeviceGetAttribute(&read.minor, cudaDevAttrComputeCapabilityMinor, device);
    driver::cuDeviceGetAttribute(&read.multiProcessorCount, cudaDevAttrMultiProcessorCount, device);
    known.resize(std::max<size_t>(known.size(), device + 1));
    return known[device] = new cudaDeviceProp(read);
}

}  // namespace fa

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    const auto& [major, minor, multiprocessors] = *fa::properties_of(device);
    *value = attribute == cudaDevAttrComputeCapabilityMajor   ? major
             : attribute == cudaDevAttrComputeCapabilityMinor ? minor
                                                              : multiprocessors;
    return cudaSuccess;
}

namespace at::cuda {

inline cudaDeviceProp* getCurrentDeviceProperties() {
    return fa::properties_of(fa::Call::current().device());
}

class CUDAGuard {
  public:
    explicit CUDAGuard(Device device) : CUDAGuard(device.has_cuda ? device.gpu : -1) {}

    explicit CUDAGuard(int gpu) : gpu_(gpu) {
        TORCH_CHECK(gpu >= 0, "Input tensor must be on CUDA");
        previous_ = FA_PYTORCH(exchange_device)(fa::Object::of(gpu)).as_integer();
        outer_ = std::exchange(fa::Call::current().guarded_device, gpu);
    }

    CUDAGuard(const CUDAGuard&) = delete;

    ~CUDAGuard() {
        fa::Call::current().guarded_device = outer_;
        if (previous_ == gpu_) return;
        fa::in_destructor([this] { FA_PYTORCH(restore_device)(fa::Object::of(previous_)); });
    }

  private:
    int gpu_, previous_, outer_;
};

struct CUDAStream {
    cudaStream_t handle;

    cudaStream_t stream() const { return handle; }
};

inline CUDAStream getCurrentCUDAStream() {
    const fa::Object device = fa::Object::of(fa::Call::current().device());
    return {static_cast<cudaStream_t>(FA_PYTORCH(current_stream)(device).as_address())};
}

}  // namespace at::cuda
