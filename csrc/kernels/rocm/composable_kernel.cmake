# Compiles <target> as HIP against Composable Kernel, with the flags of the source's setup.py.
# hipcc is the C++ compiler here, because CMake's own HIP language needs more of ROCm than that.
set(FA_FMHA_DIR "${FA_SOURCE_DIR}/csrc/composable_kernel/example/ck_tile/01_fmha")

function(fa_use_composable_kernel target)
  target_include_directories(
    ${target}
    PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}" ${FA_SEARCH_PATH}
  )
  list(TRANSFORM FA_NVCC_FLAGS REPLACE "^(-mllvm|-include)=" "SHELL:\\1 ")
  target_compile_options(${target} PRIVATE -xhip ${FA_NVCC_FLAGS})
endfunction()
