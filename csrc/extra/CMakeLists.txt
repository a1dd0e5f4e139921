# libfa_extra: the files FA_FILES, which are of no family that the loader knows, for FA_ARCHS.
# It exports all that they define, for the binding and for C++ that includes the source's headers.
cmake_minimum_required(VERSION 3.25)
include(../common/setup_flags.cmake)

list(TRANSFORM FA_FILES PREPEND "${FA_SOURCE_DIR}/")
list(TRANSFORM FA_ARCHS APPEND -real)
add_library(${FA_PIECE} SHARED ${FA_FILES})
target_include_directories(${FA_PIECE} PRIVATE ../common ../common/stubs)
fa_use_setup_flags_with_cuda(${FA_PIECE})
target_link_options(${FA_PIECE} PRIVATE -s "LINKER:--as-needed" "LINKER:--no-undefined")
set_target_properties(
  ${FA_PIECE}
  PROPERTIES OUTPUT_NAME fa_extra CUDA_ARCHITECTURES "${FA_ARCHS}" SKIP_BUILD_RPATH ON
)

install(TARGETS ${FA_PIECE} LIBRARY DESTINATION lib)
