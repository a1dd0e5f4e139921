// Comes before each of upstream's files in the portable binding, in place of the headers of
// PyTorch, pybind11, CUDA and CUTLASS, which CMakeLists.txt leaves empty.
#pragma once

// What upstream's files get through those.
#include <array>
#include <cassert>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <limits>

#include "checks.h"
#include "module.h"

// Code that asks about those libraries would get wrong answers, so it must fail to compile.
#pragma GCC poison TORCH_VERSION TORCH_VERSION_MAJOR TORCH_VERSION_MINOR TORCH_VERSION_PATCH
#pragma GCC poison CUDA_VERSION CUDART_VERSION PY_VERSION_HEX PY_MAJOR_VERSION PY_MINOR_VERSION
#pragma GCC poison TORCH_API_INCLUDE_EXTENSION_H PYBIND11_VERSION_MAJOR CUTLASS_VERSION
#pragma GCC poison __has_include
