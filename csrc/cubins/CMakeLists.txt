# One kernel piece as cubins: the machine code of upstream's two files FA_FILES, for FA_ARCH, with
# the features FA_FEATURES and without those in FA_DISABLED.
#
# nvcc is run by hand, so that no flag of a toolchain file reaches a piece that has no platform.
cmake_minimum_required(VERSION 3.25)

# The flags of upstream's setup.py.
set(
  flags
  -O3
  -std=c++17
  -U__CUDA_NO_HALF_OPERATORS__
  -U__CUDA_NO_HALF_CONVERSIONS__
  -U__CUDA_NO_HALF2_OPERATORS__
  -U__CUDA_NO_BFLOAT16_CONVERSIONS__
  --expt-relaxed-constexpr
  --expt-extended-lambda
  --use_fast_math
)
string(TOUPPER "${FA_DISABLED}" disabled)
list(TRANSFORM disabled PREPEND -DFLASHATTENTION_DISABLE_)
set(host_compiler "")
if(CMAKE_CUDA_HOST_COMPILER)
  set(host_compiler "-ccbin=${CMAKE_CUDA_HOST_COMPILER}")
endif()

set(common "${CMAKE_CURRENT_SOURCE_DIR}/../common")
set(cubins plain.cubin causal.cubin)
foreach(file cubin IN ZIP_LISTS FA_FILES cubins)
  cmake_path(GET file FILENAME name)
  add_custom_command(
    OUTPUT ${cubin}
    COMMAND
      ${CMAKE_CUDA_COMPILER_LAUNCHER} "${CMAKE_CUDA_COMPILER}" ${host_compiler} -cubin
      -arch=sm_${FA_ARCH} ${flags} ${disabled} "-I${common}" "-I${common}/standins"
      "-I${FA_SOURCE_DIR}/csrc/flash_attn/src" "-I${FA_SOURCE_DIR}/csrc/cutlass/include" -MD -MF
      ${cubin}.d -o ${cubin} "${FA_SOURCE_DIR}/${file}"
    DEPFILE ${cubin}.d
    JOB_POOL ${CMAKE_JOB_POOL_COMPILE}
    COMMENT "Building CUDA object ${name}.o"
    VERBATIM
  )
endforeach()
add_custom_target(${FA_PIECE} DEPENDS ${cubins})

list(JOIN FA_FEATURES " " features)
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/features.txt" "${features}\n")
foreach(file IN LISTS cubins ITEMS features.txt)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/${file}" DESTINATION lib/fa_kernels/${FA_PIECE})
endforeach()
