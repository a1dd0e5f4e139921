static __global__ void scale(float* values, int count, float factor) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] *= factor;
}

void scale_on_gpu(float* values, int count, float factor) {
    scale<<<(count + 255) / 256, 256>>>(values, count, factor);
}
