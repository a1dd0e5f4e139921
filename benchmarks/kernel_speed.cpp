// Times the same calls through two copies of libfa_kernels in one process: `run BASELINE OTHER`.
// Each ratio is the other's time over the baseline's.
#include <algorithm>
#include <chrono>

#include "calls.h"

const Memory& memory() {
    static const Memory all(size_t{1} << 28);
    return all;
}

// The median microseconds of a call, through each. They take turns, so that drift hits both alike.
std::pair<double, double> compare(const Library* libraries, const Problem& problem, int calls,
                                  int rounds, bool wait_for_gpu) {
    std::vector<double> times[2];
    for (int turn = -2; turn < 2 * rounds; ++turn) {
        const auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < calls; ++call) problem.run(libraries[turn & 1], memory());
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
    std::puts("| Family | Least ratio | Median | Greatest | Host time a call | Baseline's |");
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
                    Problem{FA_FWD, dtype, dim, causal, 2, 4096, 4096, 16}.run(libraries[0],
                                                                               memory());
                    const auto [baseline, other] =
                        compare(libraries, problem, is_split ? 40 : 4, 41, true);
                    ratios.push_back(other / baseline);
                }
            }
        }
        std::sort(ratios.begin(), ratios.end());
        const Problem tiny{family, FA_FP16, 128, 0, 1, 8, is_split ? 512 : 64, 1};
        const auto [baseline, other] = compare(libraries, tiny, 100, 501, false);
        std::printf("| `%s` | %.3f | %.3f | %.3f | %.2f µs | %.2f µs |\n", kFamilies[family],
                    ratios.front(), ratios[ratios.size() / 2], ratios.back(), other, baseline);
    }
}
