#include "flashattn.h"

template <typename T, int HeadDim, int Tile>
void run_scale(T* values, int count);

const char* flashattn_archs() { return ARCHS; }

void flashattn_scale(float* values, int count) {
    (count > 32 ? run_scale<float, 64, 2> : run_scale<float, 64, 1>)(values, count);
}
