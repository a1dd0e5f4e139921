# Compiles <target> as the source's setup.py would: with the search path FA_SEARCH_PATH, and the
# flags FA_NVCC_FLAGS for CUDA files. Any other file gets the flags that follow <target>.
function(fa_use_setup_flags target)
  target_include_directories(${target} PRIVATE ${FA_SEARCH_PATH})
  list(TRANSFORM FA_NVCC_FLAGS REPLACE ".+" "$<$<COMPILE_LANGUAGE:CUDA>:\\0>" OUTPUT_VARIABLE cuda)
  list(TRANSFORM ARGN REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:\\0>" OUTPUT_VARIABLE cxx)
  list(TRANSFORM cxx REPLACE ":-include=" ":-include") # only nvcc takes the former
  target_compile_options(${target} PRIVATE ${cuda} ${cxx})
endfunction()

# The same for a target of CUDA files, which may have C++ files that include CUDA's headers.
function(fa_use_setup_flags_with_cuda target)
  fa_use_setup_flags(${target} -O3 ${FA_CXX_FLAGS})
  set(folders ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM folders APPEND /cccl OUTPUT_VARIABLE cccl) # where CUDA 13 keeps libcu++
  target_include_directories(
    ${target}
    SYSTEM
    PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${folders};${cccl}>"
  )
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
endfunction()
