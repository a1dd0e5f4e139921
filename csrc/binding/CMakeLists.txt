# flash_attn_2_cuda, for the interpreter and the PyTorch that the FA_PYTHON_* and FA_TORCH_*
# variables describe.
cmake_minimum_required(VERSION 3.25)
find_package(CUDAToolkit REQUIRED)

add_library(${FA_PIECE} MODULE binding.cpp)
set_target_properties(
  ${FA_PIECE}
  PROPERTIES
    PREFIX ""
    OUTPUT_NAME flash_attn_2_cuda
    SUFFIX "${FA_PYTHON_SUFFIX}"
    CXX_VISIBILITY_PRESET hidden
    SKIP_BUILD_RPATH ON
)
target_compile_options(${FA_PIECE} PRIVATE -O3 -std=c++${FA_TORCH_STANDARD})
target_compile_definitions(
  ${FA_PIECE}
  PRIVATE
    NDEBUG
    TORCH_API_INCLUDE_EXTENSION_H
    TORCH_EXTENSION_NAME=flash_attn_2_cuda
    _GLIBCXX_USE_CXX11_ABI=${FA_TORCH_CXX11_ABI}
    ${FA_TORCH_DEFINITIONS}
)
target_include_directories(
  ${FA_PIECE}
  PRIVATE
    ../include
    "${FA_SOURCE_DIR}/csrc/flash_attn"
    "${FA_SOURCE_DIR}/csrc/flash_attn/src"
    "${FA_SOURCE_DIR}/csrc/cutlass/include"
)
# The CUDA headers that came with PyTorch go first: they match the runtime that it loads.
target_include_directories(
  ${FA_PIECE}
  SYSTEM
  PRIVATE ${FA_TORCH_INCLUDES} ${CUDAToolkit_INCLUDE_DIRS}
)
target_link_libraries(${FA_PIECE} PRIVATE ${FA_TORCH_LIBRARIES} ${CMAKE_DL_LIBS})
target_link_options(${FA_PIECE} PRIVATE -s "LINKER:--as-needed")

install(TARGETS ${FA_PIECE} LIBRARY DESTINATION python)
