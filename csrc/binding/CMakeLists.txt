# flash_attn_2_cuda, for the interpreter and the PyTorch that the FA_PYTHON_* and FA_TORCH_*
# variables describe. FA_FILES are what the source has besides flash_api.cpp that needs PyTorch.
cmake_minimum_required(VERSION 3.25)
include(../common/setup_flags.cmake)
include(../common/upstream.cmake)
find_package(CUDAToolkit REQUIRED)

list(TRANSFORM FA_FILES PREPEND "${FA_SOURCE_DIR}/")
add_library(${FA_PIECE} MODULE binding.cpp ${FA_FILES})
fa_describe_upstream(${FA_PIECE})
set_source_files_properties(
  ${FA_FILES}
  PROPERTIES COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/prelude.h"
)
set_target_properties(
  ${FA_PIECE}
  PROPERTIES
    PREFIX ""
    OUTPUT_NAME flash_attn_2_cuda
    SUFFIX "${FA_PYTHON_SUFFIX}"
    CXX_VISIBILITY_PRESET hidden
    SKIP_BUILD_RPATH ON
)
target_include_directories(${FA_PIECE} PRIVATE ../include)
list(FILTER FA_NVCC_FLAGS EXCLUDE REGEX "^-std=")
fa_use_setup_flags(${FA_PIECE} -O3 ${FA_CXX_FLAGS})
target_compile_options(${FA_PIECE} PRIVATE -std=c++${FA_TORCH_STANDARD})
target_compile_definitions(
  ${FA_PIECE}
  PRIVATE
    NDEBUG
    TORCH_API_INCLUDE_EXTENSION_H
    TORCH_EXTENSION_NAME=flash_attn_2_cuda
    _GLIBCXX_USE_CXX11_ABI=${FA_TORCH_CXX11_ABI}
    ${FA_TORCH_DEFINITIONS}
)
# The CUDA headers that came with PyTorch go first: they match the runtime that it loads.
target_include_directories(
  ${FA_PIECE}
  SYSTEM
  PRIVATE ${FA_TORCH_INCLUDES} ${CUDAToolkit_INCLUDE_DIRS}
)
target_link_libraries(${FA_PIECE} PRIVATE ${FA_TORCH_LIBRARIES} ${CMAKE_DL_LIBS})
target_link_options(${FA_PIECE} PRIVATE -s "LINKER:--as-needed")

file(READ "${FA_SOURCE_DIR}/csrc/flash_attn/src/flash.h" header)
if(header MATCHES "\n#include <ATen/cuda/CUDAGraphsUtils\\.cuh>")
  target_compile_definitions(${FA_PIECE} PRIVATE FA_NEEDS_GRAPH_UTILS)
endif()

if(FA_ARCHS)
  list(TRANSFORM FA_ARCHS APPEND -real)
  set_target_properties(
    ${FA_PIECE}
    PROPERTIES CUDA_ARCHITECTURES "${FA_ARCHS}" CUDA_RUNTIME_LIBRARY Static
  )
  target_compile_definitions(${FA_PIECE} PRIVATE FA_HAS_EXTRA_KERNELS)
endif()

if(FA_LINKS_EXTRA)
  # An empty library of the same name will do for linking, so neither piece waits for the other.
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(empty-extra SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
  set_target_properties(empty-extra PROPERTIES OUTPUT_NAME fa_extra)
  target_link_libraries(${FA_PIECE} PRIVATE -Wl,--no-as-needed empty-extra -Wl,--as-needed)
  set_target_properties(
    ${FA_PIECE}
    PROPERTIES
      SKIP_BUILD_RPATH OFF
      BUILD_WITH_INSTALL_RPATH ON
      INSTALL_RPATH "$ORIGIN/flash_attn_2_cuda.libs"
  )
  target_compile_definitions(${FA_PIECE} PRIVATE FA_HAS_EXTRA_KERNELS)
endif()

install(TARGETS ${FA_PIECE} LIBRARY DESTINATION python)
