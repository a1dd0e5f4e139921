// Causal attention in which all scores are equal, so that row i is the mean of the values 0 to i.
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <fa_kernels.h>

#include <cmath>
#include <cstdio>
#include <vector>

constexpr int kRows = 128, kHeadDim = 64;

template <class T>
T* to_device(const std::vector<T>& values) {
    T* memory = nullptr;
    cudaMalloc(&memory, values.size() * sizeof(T));
    cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
    return memory;
}

fa_tensor tensor(const std::vector<__half>& values) {
    return {to_device(values), kRows * kHeadDim, kHeadDim, kHeadDim};
}

int main() {
    if (int gpus = 0; cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
        std::printf("libfa_kernels is loaded, but there is no GPU%s\n", fa_last_error());
        return 0;
    }

    std::vector<__half> zeros(kRows * kHeadDim, __float2half(0)), values = zeros;
    for (size_t i = 0; i < values.size(); ++i) values[i] = __float2half(float(i / kHeadDim));

    fa_attention call{};
    call.struct_size = sizeof call;
    call.dtype = FA_FP16;
    call.batch = call.heads = 1;
    call.seqlen_q = call.seqlen_k = kRows;
    call.head_dim = kHeadDim;
    call.causal = 1;
    call.q = call.k = tensor(zeros);
    call.v = tensor(values);
    call.out = tensor(zeros);
    call.softmax_lse = to_device(std::vector<float>(kRows));
    if (fa_forward(&call, nullptr, 0, nullptr) != FA_OK) {
        std::fprintf(stderr, "%s\n", fa_last_error());
        return 1;
    }

    cudaMemcpy(values.data(), call.out.data, values.size() * sizeof(__half),
               cudaMemcpyDeviceToHost);
    const float last = __half2float(values.back()), expected = (kRows - 1) / 2.f;
    std::printf("the last row is %.1f, and should be %.1f\n", last, expected);
    return std::fabs(last - expected) < 0.1f ? 0 : 1;
}
