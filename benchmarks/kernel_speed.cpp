// Times the same calls through two copies of libfa_kernels in one process: one with library pieces,
// and one with cubins. kernel_speed.py builds and runs this.
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "fa_kernels.h"

constexpr size_t kBytes = size_t{1} << 28;  // of each tensor, and a quarter of the workspace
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

// Bits that are a small number, of either sign, as fp16 and as bf16.
void* random_values(size_t bytes = kBytes) {
    static std::mt19937 generator;
    std::vector<uint16_t> values(bytes / 2);
    for (auto& value : values) value = 0x3800 | (generator() & 0x83ff);
    void* memory = nullptr;
    cudaMalloc(&memory, bytes);
    cudaMemcpy(memory, values.data(), bytes, cudaMemcpyHostToDevice);
    return memory;
}

struct Problem {
    fa_family family;
    int dtype, head_dim, causal, batch, rows, keys, heads;

    void run(const Library& library) const {
        static const std::vector<void*> memory = [] {
            std::vector<void*> each(9);
            std::generate(each.begin(), each.end(), [] { return random_values(); });
            return each;
        }();
        static void* const workspace = random_values(4 * kBytes);
        const auto tensor = [&](int index, int64_t length) {
            return fa_tensor{memory[index], length * heads * head_dim, heads * head_dim, head_dim};
        };
        fa_attention call = {sizeof call, dtype, batch, rows, keys, heads, heads, head_dim};
        call.q = tensor(0, rows), call.k = tensor(1, keys), call.v = tensor(2, keys);
        call.out = tensor(3, rows), call.softmax_lse = static_cast<float*>(memory[4]);
        call.causal = causal;
        const fa_gradients gradients = {sizeof gradients, tensor(5, rows), tensor(6, rows),
                                        tensor(7, keys), tensor(8, keys)};
        if (family == FA_BWD) {
            FA_CALL(library, fa_backward, &call, &gradients, workspace, 4 * kBytes, nullptr);
        } else {  // only with a workspace are the keys split
            void* const given = family == FA_SPLIT ? workspace : nullptr;
            FA_CALL(library, fa_forward, &call, given, 4 * kBytes, nullptr);
        }
    }
};

// The median microseconds of a call, through each. They take turns, so that drift hits both alike.
std::pair<double, double> compare(const Library* libraries, const Problem& problem, int calls,
                                  int rounds, bool wait_for_gpu) {
    std::vector<double> times[2];
    for (int turn = -2; turn < 2 * rounds; ++turn) {
        const auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < calls; ++call) problem.run(libraries[turn & 1]);
        if (wait_for_gpu) cudaDeviceSynchronize();
        const std::chrono::duration<double, std::micro> took =
            std::chrono::steady_clock::now() - start;
        if (cudaDeviceSynchronize() != cudaSuccess) std::exit(1);
        if (turn >= 0) times[turn & 1].push_back(took.count() / calls);
    }
    for (auto& each : times) std::sort(each.begin(), each.end());
    return {times[0][rounds / 2], times[1][rounds / 2]};
}

int main(int, char** paths) {
    const Library libraries[] = {{dlopen(paths[1], RTLD_NOW)}, {dlopen(paths[2], RTLD_NOW)}};
    std::puts("| Family | Least ratio | Median | Greatest | Host time a call | Library's |");
    std::puts("| --- | --- | --- | --- | --- | --- |");
    for (const fa_family family : {FA_FWD, FA_SPLIT, FA_BWD}) {
        const bool is_split = family == FA_SPLIT;
        std::vector<double> ratios;
        for (const int dtype : {FA_FP16, FA_BF16}) {
            for (const int dim : {32, 64, 96, 128, 192, 256}) {
                for (const int causal : {0, 1}) {
                    const Problem problem =
                        is_split ? Problem{family, dtype, dim, causal, 1, 8, 65536, 8}
                                 : Problem{family, dtype, dim, causal, 2, 4096, 4096, 16};
                    // Backward reads what forward left.
                    Problem{FA_FWD, dtype, dim, causal, 2, 4096, 4096, 16}.run(libraries[0]);
                    const auto [library, cubins] =
                        compare(libraries, problem, is_split ? 40 : 4, 41, true);
                    ratios.push_back(cubins / library);
                }
            }
        }
        std::sort(ratios.begin(), ratios.end());
        const Problem tiny{family, FA_FP16, 128, 0, 1, 8, is_split ? 512 : 64, 1};
        const auto [library, cubins] = compare(libraries, tiny, 100, 501, false);
        std::printf("| `%s` | %.3f | %.3f | %.3f | %.2f µs | %.2f µs |\n", kFamilies[family],
                    ratios.front(), ratios[ratios.size() / 2], ratios.back(), cubins, library);
    }
}
