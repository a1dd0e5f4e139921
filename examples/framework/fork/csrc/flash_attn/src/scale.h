#pragma once

#include <tiles.h>

template <typename T, int HeadDim>
__global__ void scale(T* values, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] *= rsqrtf(HeadDim);
}

template <typename T, int HeadDim, int Tile>
void run_scale(T* values, int count) {
    scale<T, HeadDim><<<tiles_for(count, 32 * Tile), 32 * Tile>>>(values, count);
}
