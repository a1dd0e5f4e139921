# One kernel piece: upstream's files FA_FILES, unchanged, for FA_FAMILY, FA_DTYPE and FA_ARCH,
# with the features in FA_DISABLED compiled out.
cmake_minimum_required(VERSION 3.25)
include(../../common/setup_flags.cmake)
include(../../common/standalone.cmake)
include(../../common/upstream.cmake)

list(TRANSFORM FA_FILES PREPEND "${FA_SOURCE_DIR}/")
add_library(${FA_PIECE} MODULE ${FA_FILES} entry.cu)
fa_standalone_library(${FA_PIECE})
fa_describe_upstream(${FA_PIECE})
fa_use_setup_flags_with_cuda(${FA_PIECE})
set_target_properties(${FA_PIECE} PROPERTIES PREFIX "" CUDA_ARCHITECTURES "${FA_ARCH}-real")

string(TOUPPER "FA_${FA_FAMILY};FA_${FA_DTYPE}" selectors)
string(TOUPPER "${FA_DISABLED}" disabled)
list(TRANSFORM disabled PREPEND FLASHATTENTION_DISABLE_)
if(FA_NVCC_FLAGS MATCHES "-DFLASHATTENTION_DISABLE_")
  list(APPEND selectors FA_LOADER_KNOWS_FLAGS)
endif()
target_compile_definitions(${FA_PIECE} PRIVATE ${selectors} ${disabled})

install(TARGETS ${FA_PIECE} LIBRARY DESTINATION lib/fa_kernels)
