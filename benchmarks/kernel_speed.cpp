// Times one forward kernel twice in one process: called directly, as upstream's extension calls it,
// and through libfa_kernels. kernel_speed.py builds and runs this.
#include <cuda_runtime.h>
#include <cutlass/numeric_types.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "fa_kernels.h"
#include "flash.h"

using Params = flash::Flash_fwd_params;
constexpr int kHeadDim = 64;

void direct(Params& params) {
    params.is_causal ? flash::run_mha_fwd_<cutlass::half_t, kHeadDim, true>(params, nullptr)
                     : flash::run_mha_fwd_<cutlass::half_t, kHeadDim, false>(params, nullptr);
}

void through_loader(Params& params) {
    if (fa_launch(FA_FWD, &params, sizeof params, nullptr) != FA_OK) {
        std::puts(fa_last_error());
        std::exit(1);
    }
}

void* random_halves(size_t count) {
    static std::mt19937 generator;
    std::normal_distribution<float> normal;
    std::vector<cutlass::half_t> values(count);
    for (auto& value : values) value = cutlass::half_t(normal(generator));
    void* memory = nullptr;
    cudaMalloc(&memory, count * 2);
    cudaMemcpy(memory, values.data(), count * 2, cudaMemcpyHostToDevice);
    return memory;
}

Params problem(int batch, int rows, int heads, bool causal) {
    Params p{};
    const size_t count = size_t(batch) * rows * heads * kHeadDim;
    p.q_ptr = random_halves(count), p.k_ptr = random_halves(count), p.v_ptr = random_halves(count);
    p.o_ptr = random_halves(count), p.softmax_lse_ptr = random_halves(count);
    p.q_head_stride = p.k_head_stride = p.v_head_stride = p.o_head_stride = kHeadDim;
    p.q_row_stride = p.k_row_stride = p.v_row_stride = p.o_row_stride = heads * kHeadDim;
    p.q_batch_stride = p.k_batch_stride = p.v_batch_stride = p.o_batch_stride = count / batch;
    p.b = batch, p.h = p.h_k = heads, p.h_h_k_ratio = 1, p.d = p.d_rounded = kHeadDim;
    p.seqlen_q = p.seqlen_k = p.seqlen_q_rounded = p.seqlen_k_rounded = rows;
    p.scale_softmax = 0.125f, p.scale_softmax_log2 = 0.125f * M_LOG2E,
    p.p_dropout = p.rp_dropout = 1;
    p.is_causal = causal, p.window_size_left = -1, p.window_size_right = causal ? 0 : -1;
    return p;
}

// The median microseconds of a call, each way. The two take turns, so that drift hits both alike.
std::pair<double, double> compare(Params params, int calls, int rounds, bool wait_for_gpu) {
    std::vector<double> times[2];
    for (int turn = -2; turn < 2 * rounds; ++turn) {
        const auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < calls; ++call) (turn & 1 ? through_loader : direct)(params);
        if (wait_for_gpu) cudaDeviceSynchronize();
        const std::chrono::duration<double, std::micro> took =
            std::chrono::steady_clock::now() - start;
        if (cudaDeviceSynchronize() != cudaSuccess) std::exit(1);
        if (turn >= 0) times[turn & 1].push_back(took.count() / calls);
    }
    for (auto& each : times) std::sort(each.begin(), each.end());
    return {times[0][rounds / 2], times[1][rounds / 2]};
}

int main() {
    for (const bool causal : {false, true}) {
        for (const int rows : {1024, 8192}) {
            const auto [theirs, ours] =
                compare(problem(16384 / rows, rows, 16, causal), 20, 41, true);
            std::printf("length %d%s: upstream %.1f us, piece %.1f us, ratio %.3f\n", rows,
                        causal ? ", causal" : "", theirs, ours, ours / theirs);
        }
    }
    const auto [theirs, ours] = compare(problem(1, 128, 1, false), 100, 1001, false);
    std::printf("host time of a launch: upstream %.2f us, with the lookup %.2f us, added %.2f us\n",
                theirs, ours, ours - theirs);
}
