// Launches the machine code of one of upstream's kernels, given its empty host function.
//
// All of these act on the current device, may be called from any thread, and throw a Failure.
#pragma once

#include <cuda_runtime.h>

#include <filesystem>
#include <string>

namespace fa {

struct Shape {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
};

// How a cubin's kernels take upstream's struct.
struct ParamsForm {
    size_t size;            // of the struct, as the launcher has it
    bool has_short_philox;  // they take it with PyTorch's old dropout state
};

// Each makes a cubin's kernels available. It stays loaded.
void load_cubin_file(const std::filesystem::path& path, const ParamsForm& form);
void load_cubin(const std::string& image, const ParamsForm& form);

cudaError_t set_attribute(const void* function, cudaFuncAttribute attribute, int value);

// The first of `arguments` points at upstream's struct, which this may change.
void launch_kernel(const void* function, const Shape& shape, void** arguments);

// The same for a kernel that the driver has a handle to.
void launch_handle(void* handle, const Shape& shape, void** arguments);

// A host function, and the name of its machine code. list_kernels.cmake writes the table.
struct KernelName {
    void (*function)();
    const char* name;
};
extern const KernelName kKernelNames[];
extern const size_t kKernelCount;

}  // namespace fa
