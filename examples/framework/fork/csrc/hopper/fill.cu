static __global__ void fill(float* values, float value) { values[threadIdx.x] = value; }

extern "C" void FILL(float* values, int count, float value) { fill<<<1, count>>>(values, value); }
