# flash_attn_2_cuda for every PyTorch and Python. It needs a C++ compiler and nothing else.
# FA_FILES are what the source has besides flash_api.cpp that needs PyTorch.
#
# A source that uses more than prelude.h has must fail to compile or to link, and not to load.
cmake_minimum_required(VERSION 3.25)
include(../common/old_glibc.cmake)
include(../common/setup_flags.cmake)
include(../common/stub_library.cmake)
include(../common/upstream.cmake)

set(
  replaced
  ATen/core/Tensor.h
  ATen/cuda/CUDAContext.h
  ATen/cuda/CUDAGeneratorImpl.h
  ATen/cuda/CUDAGraphsUtils.cuh
  ATen/cuda/PhiloxCudaState.h
  ATen/cuda/PhiloxUtils.cuh
  ATen/cuda/detail/UnpackRaw.cuh
  c10/cuda/CUDAGuard.h
  c10/cuda/CUDAStream.h
  cuda.h
  cuda_runtime.h
  cutlass/numeric_types.h
  torch/extension.h
  torch/nn/functional.h
  torch/python.h
)
foreach(header IN LISTS replaced)
  file(CONFIGURE OUTPUT "replaced/${header}" CONTENT "")
endforeach()
file(READ pytorch.py script)
file(CONFIGURE OUTPUT pytorch.inc CONTENT "R\"python(@script@)python\"" @ONLY)

list(TRANSFORM FA_FILES PREPEND "${FA_SOURCE_DIR}/")
add_library(${FA_PIECE} MODULE binding.cpp ../loader/common/driver.cpp ${FA_FILES})
fa_describe_upstream(${FA_PIECE})
fa_link_for_old_glibc(${FA_PIECE})
set_source_files_properties(
  ${FA_FILES}
  PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/prelude.h"
)
set_target_properties(
  ${FA_PIECE}
  PROPERTIES
    PREFIX ""
    OUTPUT_NAME flash_attn_2_cuda
    CXX_STANDARD 17
    CXX_VISIBILITY_PRESET hidden
    SKIP_BUILD_RPATH ON
)
# With -Werror=undef, no `#if` can take a missing header's macro for zero.
target_compile_options(${FA_PIECE} PRIVATE -O2 -Werror=undef)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang) # or a call takes a microsecond longer than with GCC
  target_compile_options(${FA_PIECE} PRIVATE "SHELL:-mllvm -inline-threshold=1000")
endif()
target_compile_definitions(${FA_PIECE} PRIVATE NDEBUG TORCH_EXTENSION_NAME=flash_attn_2_cuda)
target_include_directories(${FA_PIECE} PRIVATE ../include "${CMAKE_CURRENT_BINARY_DIR}/replaced")
list(REMOVE_ITEM FA_SEARCH_PATH "${FA_SOURCE_DIR}/csrc/cutlass/include")
fa_use_setup_flags(${FA_PIECE} ${FA_CXX_FLAGS})
list(FILTER FA_FILES INCLUDE REGEX "\\.cu$")
list(TRANSFORM FA_HOST_FLAGS REPLACE "^-include=" -include)
set_property(SOURCE ${FA_FILES} APPEND PROPERTY COMPILE_OPTIONS ${FA_HOST_FLAGS})

if(WIN32)
  set_target_properties(${FA_PIECE} PROPERTIES SUFFIX .pyd)
  target_compile_definitions(${FA_PIECE} PRIVATE _USE_MATH_DEFINES NOMINMAX WIN32_LEAN_AND_MEAN)
  file(STRINGS python.h declarations REGEX "^FA_PYTHON ")
  string(REGEX MATCHALL "_?Py[A-Za-z]*_[A-Za-z0-9_]+" symbols "${declarations}")
  fa_link_to_stub(${FA_PIECE} python3.dll ${symbols})
else()
  set_target_properties(${FA_PIECE} PROPERTIES SUFFIX .abi3.so)
  target_compile_options(${FA_PIECE} PRIVATE -fno-plt)
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit_*; local: *; };")
  target_link_options(
    ${FA_PIECE}
    PRIVATE
      -static-libstdc++
      -s
      "LINKER:--no-undefined,--as-needed,--gc-sections"
      "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map"
  )
  if(FA_IS_ZIG)
    # PyTorch's errors pass through our frames, which takes the unwinder that threw them.
    set(
      unwinder
      RaiseException
      Resume
      DeleteException
      GetLanguageSpecificData
      GetRegionStart
    )
    list(APPEND unwinder GetIP SetIP SetGR)
    list(TRANSFORM unwinder PREPEND _Unwind_)
    fa_link_to_stub(${FA_PIECE} libgcc_s.so.1 ${unwinder})
  endif()
endif()

install(TARGETS ${FA_PIECE} LIBRARY DESTINATION python)
