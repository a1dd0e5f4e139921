# One piece for FA_FAMILY, FA_HEAD_DIM, FA_DTYPE and FA_ARCH, with the features in FA_DISABLED left
# out. FA_HIP_VERSION is the compiler's.
cmake_minimum_required(VERSION 3.25)
include(../../common/standalone.cmake)
include(composable_kernel.cmake)
include(generate.cmake)

set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
if(NOT EXISTS "${generated}") # once, or a resumed build would see new files
  fa_generate_kernels("${generated}")
endif()
file(GLOB sources "${generated}/*.cpp")
file(GLOB dispatchers "${generated}/*_api.cpp")

add_library(${FA_PIECE} MODULE ${sources} entry.cpp)
fa_standalone_library(${FA_PIECE})
fa_use_composable_kernel(${FA_PIECE})
set_target_properties(${FA_PIECE} PROPERTIES PREFIX "")
set_source_files_properties(${dispatchers} PROPERTIES COMPILE_OPTIONS --offload-host-only)

set(features fa::kLocal) # windows come with the causal kernels
if(NOT "alibi" IN_LIST FA_DISABLED)
  string(APPEND features "|fa::kAlibi")
endif()
if(NOT "dropout" IN_LIST FA_DISABLED AND NOT FA_FAMILY STREQUAL "split")
  string(APPEND features "|fa::kDropout")
endif()
string(TOUPPER "FA_${FA_FAMILY}" family)
target_compile_definitions(
  ${FA_PIECE}
  PRIVATE ${family} FA_ELEMENT=${FA_DTYPE}_t "FA_FEATURES=${features}"
)

# The flags of upstream's setup.py, for the versions that it gives them to.
set(llvm --lsr-drop-solution=1)
if(FA_HIP_VERSION VERSION_GREATER 6.1.40090)
  list(APPEND llvm -enable-post-misched=0)
endif()
# These two make a file take six times as long, which the demo set is spared.
if(FA_HIP_VERSION VERSION_GREATER 6.2.41132 AND NOT "local" IN_LIST FA_DISABLED)
  list(APPEND llvm -amdgpu-early-inline-all=true -amdgpu-function-calls=false)
endif()
if(FA_HIP_VERSION VERSION_GREATER 6.2.41133 AND FA_HIP_VERSION VERSION_LESS 6.3)
  list(APPEND llvm -amdgpu-coerce-illegal-types=1)
endif()
list(TRANSFORM llvm PREPEND "SHELL:-mllvm ")
target_compile_options(
  ${FA_PIECE}
  PRIVATE --offload-arch=${FA_ARCH} -fno-offload-uniform-block ${llvm}
)
target_link_options(${FA_PIECE} PRIVATE --offload-arch=${FA_ARCH})

install(TARGETS ${FA_PIECE} LIBRARY DESTINATION lib/fa_kernels)
