// Prints the seconds from a first call of each family to its result: `run LIBRARY`.
#include <chrono>

#include "calls.h"

int main(int, char** paths) {
    const Library library{dlopen(paths[1], RTLD_NOW)};
    const Memory memory(size_t{1} << 22);
    for (const fa_family family : {FA_FWD, FA_SPLIT, FA_BWD}) {
        const int rows = family == FA_SPLIT ? 8 : 4096;
        const auto start = std::chrono::steady_clock::now();
        Problem{family, FA_BF16, 128, 1, 1, rows, 4096, 1}.run(library, memory);
        if (cudaDeviceSynchronize() != cudaSuccess) return 1;
        const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
        std::printf("%f\n", took.count());
    }
}
