# flash_attn_3._C, from upstream's API file FA_API, for the Python and the PyTorch that the
# FA_PYTHON_* and FA_TORCH_* variables describe. FA_FILES are a fork's other files, for FA_ARCHS.
cmake_minimum_required(VERSION 3.25)
include(../common/upstream.cmake)
find_package(CUDAToolkit REQUIRED)

fa_write_lines(fa_templates.inc "${FA_TEMPLATES}")
fa_write_lines(fa_upstream.inc "#include \"${FA_API}\"")
list(TRANSFORM FA_FILES PREPEND "${FA_SOURCE_DIR}/hopper/")
set_source_files_properties(
  ${FA_FILES}
  PROPERTIES COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/../common/fa_checks.h"
)
add_library(${FA_PIECE} MODULE binding.cpp ${FA_FILES})
list(FILTER FA_NVCC_FLAGS EXCLUDE REGEX "^-std=")
fa_see_upstream(${FA_PIECE})
set_target_properties(
  ${FA_PIECE}
  PROPERTIES PREFIX "" OUTPUT_NAME _C SUFFIX "${FA_PYTHON_SUFFIX}" SKIP_BUILD_RPATH ON
)
if(FA_ARCHS)
  list(TRANSFORM FA_ARCHS APPEND -real)
  set_target_properties(${FA_PIECE} PROPERTIES CUDA_ARCHITECTURES "${FA_ARCHS}")
endif()
target_compile_options(${FA_PIECE} PRIVATE -std=c++${FA_TORCH_STANDARD})
target_compile_definitions(
  ${FA_PIECE}
  PRIVATE
    NDEBUG
    TORCH_EXTENSION_NAME=_C
    _GLIBCXX_USE_CXX11_ABI=${FA_TORCH_CXX11_ABI}
    ${FA_TORCH_DEFINITIONS}
)
# CUDA 13 keeps libcu++, which CUTLASS includes, in a folder of its own.
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
target_include_directories(
  ${FA_PIECE}
  SYSTEM
  PRIVATE ${FA_TORCH_INCLUDES} ${CUDAToolkit_INCLUDE_DIRS} ${cccl}
)
# libstdc++ goes first. PyTorch's libraries define some of its symbols, but another version may not.
target_link_libraries(${FA_PIECE} PRIVATE -Wl,-lstdc++ ${FA_TORCH_LIBRARIES} ${CMAKE_DL_LIBS})
target_link_options(
  ${FA_PIECE}
  PRIVATE -s "LINKER:--as-needed" "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
)

install(TARGETS ${FA_PIECE} LIBRARY DESTINATION python/flash_attn_3)
