// A kernel piece as cubins: a folder of them, and a file that lists their features.
#pragma once

#include "library.h"

namespace fa {

// Loads the piece for the current device. Null if there is no such folder.
const Piece* open_cubins(const PieceName& name, size_t params_size);

// Piece::sum_heads, for each dtype.
template <bool kBf16>
const char* sum_heads(const HeadSum& sum, void* stream);

}  // namespace fa
