// Runs attention on every GPU, in each state that a thread's CUDA context can be in.
#include <cuda.h>
#include <cuda_runtime.h>
#include <fa_kernels.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

constexpr int kRows = 300, kHeads = 2, kDim = 64, kCount = kRows * kHeads * kDim;
constexpr unsigned short kOne = 0x3c00;

// Where every value is one, so is every output. Through `split`, whose tiles need extra shared
// memory, an attribute that must be set for each device.
void attend(const char* state, bool on_a_new_thread = false) {
    char* memory = nullptr;
    cudaMalloc(&memory, 1 << 24);
    cudaMemset(memory, 0, 1 << 24);
    std::vector<unsigned short> values(kCount, kOne);
    cudaMemcpy(memory, values.data(), 2 * kCount, cudaMemcpyHostToDevice);

    fa_attention call = {sizeof call, FA_FP16, 1, kRows, kRows, kHeads, kHeads, kDim};
    call.q = call.k = call.v = call.out = {memory, kCount, kHeads * kDim, kDim};
    call.out.data = memory + (1 << 20);
    call.softmax_lse = reinterpret_cast<float*>(memory + (2 << 20));
    const auto run = [&] {
        if (fa_forward(&call, memory + (3 << 20), 13 << 20, nullptr) == FA_OK) return;
        std::printf("%s: %s\n", state, fa_last_error());
        std::exit(1);
    };
    on_a_new_thread ? std::thread(run).join() : run();

    std::vector<unsigned short> out(kCount);
    cudaMemcpy(out.data(), call.out.data, 2 * kCount, cudaMemcpyDeviceToHost);
    cudaFree(memory);
    std::printf("%s: %s\n", state, out == values ? "right" : "wrong");
    if (out != values) std::exit(1);
}

int main() {
    attend("a thread with no context", true);
    int devices = 0;
    cudaGetDeviceCount(&devices);
    for (int device = 0; device < devices; ++device) {
        cudaSetDevice(device);
        attend("the primary context");
        CUcontext own;
#if CUDA_VERSION >= 13000
        cuCtxCreate(&own, nullptr, 0, device);
#else
        cuCtxCreate(&own, 0, device);
#endif
        attend("a context of the program's own");
        cuCtxDestroy(own);
        attend("the primary context, after that");
    }
}
