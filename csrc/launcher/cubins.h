// A kernel piece as cubins: a folder of them, and a file that lists their features.
#pragma once

#include "library.h"

namespace fa {

// Loads the piece for the current device. Null if there is no such folder.
const Piece* open_cubins(const PieceName& name);

// A piece that has every feature, and gets each kernel at its first call. Null unless the install
// asks for that.
const Piece* on_demand_piece(fa_family family, bool bf16);

// The `Feature`s as features.txt has them, with commas between.
std::string feature_words(uint32_t features);

}  // namespace fa
