# libfa_kernels with a launcher in it, so that it runs cubins as well as library pieces. The launcher
# is the host code of upstream's files FA_FILES, and needs no more of CUDA than its headers. Those
# are in the folder FA_CUDA_HEADERS, or else the toolkit's.
cmake_minimum_required(VERSION 3.25)
include(../loader/cuda/loader.cmake)
include(../common/old_glibc.cmake)
include(host_code.cmake)
if(NOT FA_CUDA_HEADERS)
  find_package(CUDAToolkit REQUIRED)
  set(FA_CUDA_HEADERS ${CUDAToolkit_INCLUDE_DIRS})
endif()

set(upstream "${CMAKE_CURRENT_BINARY_DIR}/upstream")
fa_write_host_code(units "${FA_FILES}" "${upstream}")
add_library(launches OBJECT ${units})
fa_standalone_library(launches)
fa_describe_upstream(launches)
target_include_directories(launches PRIVATE .)
fa_use_setup_flags(launches ${FA_HOST_FLAGS})
# CUDA 13 keeps libcu++, which CUTLASS includes, in a folder of its own.
list(TRANSFORM FA_CUDA_HEADERS APPEND /cccl OUTPUT_VARIABLE cccl)
target_include_directories(launches SYSTEM PRIVATE ${FA_CUDA_HEADERS} ${cccl})
# It only chooses a kernel, so optimising it would cost seconds to save nanoseconds.
target_compile_options(launches PRIVATE -O0 -w)
# GCC then takes less memory, and no more time.
target_compile_options(launches PRIVATE "$<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-expand=50>")
# CUTLASS specialises templates of the standard library, which libc++ makes an error.
target_compile_options(launches PRIVATE "$<$<CXX_COMPILER_ID:Clang>:-Wno-invalid-specialization>")
set_target_properties(
  launches
  PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON
)

add_custom_command(
  OUTPUT kernel_names.cpp kernels.txt
  COMMAND
    "${CMAKE_COMMAND}" "-DOBJECTS=$<TARGET_OBJECTS:launches>" -P
    "${CMAKE_CURRENT_SOURCE_DIR}/list_kernels.cmake"
  DEPENDS $<TARGET_OBJECTS:launches>
  VERBATIM
)

fa_cuda_loader(
  ../loader/common/driver.cpp
  ../loader/common/helper.cpp
  cubins.cpp
  entries.cpp
  launch.cpp
  on_demand.cpp
  runtime.cpp
  sum_heads.cpp
  kernel_names.cpp
)
if(WIN32)
  set_target_properties(
    ${FA_PIECE}
    PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib
  )
else()
  # One unit, since parsing the same headers for each file takes longer than all of their own code.
  set_target_properties(${FA_PIECE} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  set_source_files_properties(kernel_names.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
target_compile_definitions(${FA_PIECE} PRIVATE FA_HAS_LAUNCHER)
target_include_directories(${FA_PIECE} SYSTEM PRIVATE ${FA_CUDA_HEADERS})
target_link_libraries(${FA_PIECE} PRIVATE launches)
fa_link_for_old_glibc(${FA_PIECE})
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 9)
  target_link_libraries(${FA_PIECE} PRIVATE stdc++fs)
endif()

install(FILES "${CMAKE_CURRENT_BINARY_DIR}/kernels.txt" DESTINATION share/fa_kernels)
