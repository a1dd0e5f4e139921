# One kernel piece: upstream's files FA_FILES, unchanged, for FA_FAMILY, FA_DTYPE and FA_ARCH,
# with the features in FA_DISABLED compiled out.
cmake_minimum_required(VERSION 3.25)
include(../../common/nvcc_flags.cmake)
include(../../common/standalone.cmake)
include(../../common/upstream.cmake)

list(TRANSFORM FA_FILES PREPEND "${FA_SOURCE_DIR}/")
set_source_files_properties(${FA_FILES} PROPERTIES LANGUAGE CUDA) # a helper may be a .cpp
add_library(${FA_PIECE} MODULE ${FA_FILES} entry.cu)
fa_standalone_library(${FA_PIECE})
fa_describe_upstream(${FA_PIECE})
target_include_directories(${FA_PIECE} PRIVATE "${FA_SOURCE_DIR}/csrc/cutlass/include")
set_target_properties(
  ${FA_PIECE}
  PROPERTIES
    PREFIX ""
    CUDA_ARCHITECTURES "${FA_ARCH}-real"
    CUDA_RUNTIME_LIBRARY Static
    CUDA_STANDARD 17
    CUDA_EXTENSIONS OFF
)
target_compile_options(${FA_PIECE} PRIVATE ${FA_NVCC_FLAGS})

string(TOUPPER "FA_${FA_FAMILY};FA_${FA_DTYPE}" selectors)
string(TOUPPER "${FA_DISABLED}" disabled)
list(TRANSFORM disabled PREPEND FLASHATTENTION_DISABLE_)
target_compile_definitions(${FA_PIECE} PRIVATE ${selectors} ${disabled})

install(TARGETS ${FA_PIECE} LIBRARY DESTINATION lib/fa_kernels)
