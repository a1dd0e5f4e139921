// The functions of CUDA's runtime that the loader and upstream's host code call, over the driver.
// NVIDIA's own runtime would tie the launcher to the drivers of one CUDA major.
//
// These throw instead of returning an error. The runtime's enums have the driver's values.
#include <cuda_runtime.h>

#include "driver.h"
#include "on_demand.h"

cudaError_t cudaGetDevice(int* device) {
    *device = fa::driver::current_device();
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    fa::driver::cuDeviceGetAttribute(value, attribute, device);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
    if (fa::rehearsal()) return cudaSuccess;
    fa::driver::require_context();
    fa::driver::cuMemcpyAsync(to, from, bytes, stream);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
    if (fa::rehearsal()) return cudaSuccess;
    fa::driver::require_context();
    fa::driver::cuMemsetD8Async(to, static_cast<unsigned char>(value), bytes, stream);
    return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t) { return "refused by flash-attention's host code"; }
