// Calls of the C API, through a copy of libfa_kernels that is opened by its path.
#pragma once

#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "fa_kernels.h"

constexpr const char* kFamilies[] = {"fwd", "split", "bwd"};

struct Library {
    void* handle;

    template <class Function, class... Arguments>
    void call(Function*, const char* name, Arguments... arguments) const {
        if (reinterpret_cast<Function*>(dlsym(handle, name))(arguments...) == FA_OK) return;
        std::puts(reinterpret_cast<decltype(&fa_last_error)>(dlsym(handle, "fa_last_error"))());
        std::exit(1);
    }
};
#define FA_CALL(library, name, ...) \
    (library).call(static_cast<decltype(&name)>(nullptr), #name, __VA_ARGS__)

// Nine tensors of `bytes` each, and a workspace four times as large, on the GPU.
struct Memory {
    explicit Memory(size_t bytes) : workspace_bytes(4 * bytes) {
        for (void*& tensor : tensors) tensor = random_values(bytes);
        cudaMalloc(&workspace, workspace_bytes);
    }

    // Bits that are a small number, of either sign, as fp16 and as bf16.
    static void* random_values(size_t bytes) {
        static std::mt19937 generator;
        std::vector<uint16_t> values(bytes / 2);
        for (auto& value : values) value = 0x3800 | (generator() & 0x83ff);
        void* memory = nullptr;
        cudaMalloc(&memory, bytes);
        cudaMemcpy(memory, values.data(), bytes, cudaMemcpyHostToDevice);
        return memory;
    }

    void *tensors[9], *workspace;
    size_t workspace_bytes;
};

struct Problem {
    fa_family family;
    int dtype, head_dim, causal, batch, rows, keys, heads;

    void run(const Library& library, const Memory& memory) const {
        const auto& [tensors, workspace, bytes] = memory;
        const auto tensor = [&](int index, int64_t length) {
            const int row = heads * head_dim;
            return fa_tensor{memory.tensors[index], length * row, row, head_dim};
        };
        fa_attention call = {sizeof call, dtype, batch, rows, keys, heads, heads, head_dim};
        call.q = tensor(0, rows), call.k = tensor(1, keys), call.v = tensor(2, keys);
        call.out = tensor(3, rows), call.softmax_lse = static_cast<float*>(tensors[4]);
        call.causal = causal;
        const fa_gradients gradients = {sizeof gradients, tensor(5, rows), tensor(6, rows),
                                        tensor(7, keys), tensor(8, keys)};
        if (family == FA_BWD) {
            FA_CALL(library, fa_backward, &call, &gradients, workspace, bytes, nullptr);
        } else {  // only with a workspace are the keys split
            void* const given = family == FA_SPLIT ? workspace : nullptr;
            FA_CALL(library, fa_forward, &call, given, bytes, nullptr);
        }
    }
};
