# One kernel piece as cubins: the machine code of each of upstream's files FA_FILES, for FA_ARCH, with
# the features FA_FEATURES and without those in FA_DISABLED. If FA_KERNELS has any mangled names,
# it is one cubin with just those kernels, from the headers that the lines FA_INCLUDES name.
#
# nvcc is run by hand, so that no flag of a toolchain file reaches a piece that has no platform.
cmake_minimum_required(VERSION 3.25)
include(named_kernels.cmake)

string(TOUPPER "${FA_DISABLED}" disabled)
list(TRANSFORM disabled PREPEND -DFLASHATTENTION_DISABLE_)
set(host_compiler "")
if(CMAKE_CUDA_HOST_COMPILER)
  set(host_compiler "-ccbin=${CMAKE_CUDA_HOST_COMPILER}")
endif()

list(TRANSFORM FA_FILES PREPEND "${FA_SOURCE_DIR}/" OUTPUT_VARIABLE units)
if(FA_KERNELS)
  set(units "${CMAKE_CURRENT_BINARY_DIR}/kernels.cu")
  fa_write_named_kernels("${units}" "${FA_INCLUDES}" "${FA_KERNELS}")
endif()

set(common "${CMAKE_CURRENT_SOURCE_DIR}/../common")
list(TRANSFORM FA_SEARCH_PATH PREPEND -I OUTPUT_VARIABLE searched)
foreach(unit cubin IN ZIP_LISTS units FA_CUBINS)
  cmake_path(GET unit FILENAME name)
  add_custom_command(
    OUTPUT ${cubin}
    COMMAND
      ${CMAKE_CUDA_COMPILER_LAUNCHER} "${CMAKE_CUDA_COMPILER}" ${host_compiler} -cubin
      -arch=sm_${FA_ARCH} ${FA_NVCC_FLAGS} ${disabled} "-I${common}" "-I${common}/stubs" ${searched}
      -MD -MF ${cubin}.d -o ${cubin} "${unit}"
    DEPFILE ${cubin}.d
    JOB_POOL ${CMAKE_JOB_POOL_COMPILE}
    COMMENT "Building CUDA object ${name}.o"
    VERBATIM
  )
endforeach()
add_custom_target(${FA_PIECE} DEPENDS ${FA_CUBINS})

list(JOIN FA_FEATURES " " features)
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/features.txt" "${features}\n")
cmake_path(GET FA_PIECE STEM folder) # which single kernels of one piece share
foreach(file IN LISTS FA_CUBINS ITEMS features.txt)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/${file}" DESTINATION lib/fa_kernels/${folder})
endforeach()
