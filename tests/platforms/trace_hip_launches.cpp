// Makes calls of the C API on a machine with no AMD GPU, and prints the kernels that each launches.
// It answers the few HIP functions that they use, so the loader and the pieces run as they are.
#include <fa_kernels.h>
#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstring>
#include <map>

static std::map<const void*, const char*> kernels;

extern "C" {
void __hipRegisterFunction(void*, const void* kernel, const char* name) { kernels[kernel] = name; }
hipError_t __hipPushCallConfiguration(dim3, dim3, size_t, hipStream_t) { return hipSuccess; }
hipError_t __hipPopCallConfiguration(dim3*, dim3*, size_t*, hipStream_t*) { return hipSuccess; }
hipError_t hipMemsetAsync(void*, int, size_t, hipStream_t) { return hipSuccess; }
hipError_t hipGetLastError() { return hipSuccess; }
hipError_t hipPeekAtLastError() { return hipSuccess; }

hipError_t hipGetDevice(int* device) {
    *device = 0;
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
    std::strcpy(properties->gcnArchName, "gfx942:sramecc+:xnack-");
    return hipSuccess;
}

hipError_t hipLaunchKernel(const void* kernel, dim3, dim3, void**, size_t, hipStream_t) {
    std::printf(" %s", kernels.at(kernel));
    return hipSuccess;
}
}

#define TRACE(name, call) (std::printf("%s:", name), call, std::printf(" %s\n", fa_last_error()))

int main() {
    void* const memory = reinterpret_cast<void*>(4096);
    const auto* const numbers = static_cast<int32_t*>(memory);
    const size_t plenty = 1 << 30;
    const fa_tensor tensor{memory, 1 << 20, 256, 64};
    const fa_gradients gradients{sizeof gradients, tensor, tensor, tensor, tensor};
    const fa_attention plain{sizeof plain,
                             FA_FP16,
                             2,
                             100,
                             512,
                             4,
                             4,
                             64,
                             tensor,
                             tensor,
                             tensor,
                             tensor,
                             static_cast<float*>(memory)};
    fa_attention varied = plain, alibi = plain, capped = plain;
    varied.heads_k = 2, varied.head_dim = 40, varied.causal = 1;
    varied.cu_seqlens_q = varied.cu_seqlens_k = numbers, varied.total_q = varied.total_k = 150;
    alibi.alibi_slopes = plain.softmax_lse;
    capped.softcap = 1;
    const fa_kv_cache cache{sizeof cache, numbers};
    const fa_kv_cache paged{sizeof paged, numbers, numbers, 2, 256, 1, tensor, tensor};

    TRACE("forward", fa_forward(&plain, nullptr, 0, nullptr));
    TRACE("varied forward", fa_forward(&varied, nullptr, 0, nullptr));
    TRACE("alibi", fa_forward(&alibi, nullptr, 0, nullptr));
    TRACE("softcap", fa_forward(&capped, nullptr, 0, nullptr));
    TRACE("backward", fa_backward(&plain, &gradients, memory, plenty, nullptr));
    TRACE("varied backward", fa_backward(&varied, &gradients, memory, plenty, nullptr));
    TRACE("decode", fa_decode(&plain, &cache, memory, plenty, nullptr));
    TRACE("paged decode", fa_decode(&plain, &paged, memory, plenty, nullptr));
    TRACE("no workspace", fa_decode(&plain, &cache, nullptr, 0, nullptr));
    TRACE("launch", fa_launch(FA_FWD, nullptr, 0, nullptr));
}
