// The fork's submodule, in place of CUTLASS.
#pragma once

constexpr int tiles_for(int count, int size) { return (count + size - 1) / size; }
