# In place of a real fork, three small CUDA libraries that are built the way Paddle's fork is.
cmake_minimum_required(VERSION 3.18)
project(flashattn LANGUAGES CXX CUDA)
option(SKIP_BUILD_FA "Install the headers alone" OFF)
option(WITH_FLASHATTN_V3 "Add the two libraries for Hopper" OFF)

# It needs git while configuring, and gets its own submodules.
execute_process(
  COMMAND git submodule update --init --recursive
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  RESULT_VARIABLE failed
)
if(failed)
  message(FATAL_ERROR "The fork cannot get its submodules.")
endif()

install(FILES capi/flashattn.h DESTINATION include)
if(SKIP_BUILD_FA)
  return()
endif()

# Python writes its kernel files beside their header, each time anew, and git ignores them.
find_package(Python3 REQUIRED)
execute_process(
  COMMAND "${Python3_EXECUTABLE}" generate_kernels.py
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/flash_attn/src"
  RESULT_VARIABLE failed
)
if(failed)
  message(FATAL_ERROR "The fork cannot write its kernel files.")
endif()
file(GLOB kernels flash_attn/src/scale_hdim64_float_tile[12]_sm80.cu) # two, to be quick

add_library(flashattn SHARED capi/flashattn.cpp ${kernels})
target_include_directories(flashattn PRIVATE tiles/include)
target_compile_definitions(flashattn PRIVATE "ARCHS=\"${NVCC_ARCH_BIN}\"")
install(TARGETS flashattn DESTINATION lib)

# It takes its archs as 75-80-90, writes its own flags, and skips those below 80.
string(REPLACE "-" ";" archs "${NVCC_ARCH_BIN}")
foreach(arch IN LISTS archs)
  if(arch GREATER_EQUAL 80)
    set(flag -gencode=arch=compute_${arch},code=sm_${arch})
    target_compile_options(flashattn PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flag}>")
  endif()
endforeach()

# These are for sm_90a, whatever the archs are.
if(WITH_FLASHATTN_V3)
  foreach(name flashattnv3 flashmaskv2)
    add_library(${name} SHARED hopper/fill.cu)
    target_compile_definitions(${name} PRIVATE FILL=${name}_fill)
    target_compile_options(${name} PRIVATE -gencode=arch=compute_90a,code=sm_90a)
    install(TARGETS ${name} DESTINATION lib)
  endforeach()
endif()
