// Runs upstream's host code for a call, which picks its kernels and launches them.
#pragma once

#include "library.h"

namespace fa {

// A piece whose launches all go through that code. Its kernels must have `features`.
Piece launcher_piece(fa_family family, bool bf16, uint32_t features);

// The same with no piece. `params` is the family's struct.
void run_host_code(fa_family family, void* params, void* stream);

// Piece::sum_heads, for each dtype.
template <bool kBf16>
const char* sum_heads(const HeadSum& sum, void* stream);

}  // namespace fa
