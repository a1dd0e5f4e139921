#pragma once

const char* flashattn_archs();
void flashattn_scale(float* values, int count);
