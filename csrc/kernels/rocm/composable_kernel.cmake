# Compiles <target> as HIP against Composable Kernel, with the definitions of upstream's setup.py.
# hipcc is the C++ compiler here, because CMake's own HIP language needs more of ROCm than that.
set(FA_FMHA_DIR "${FA_SOURCE_DIR}/csrc/composable_kernel/example/ck_tile/01_fmha")

function(fa_use_composable_kernel target)
  target_include_directories(
    ${target}
    PRIVATE
      "${CMAKE_CURRENT_FUNCTION_LIST_DIR}"
      "${FA_FMHA_DIR}"
      "${FA_SOURCE_DIR}/csrc/composable_kernel/include"
  )
  target_compile_options(${target} PRIVATE -xhip)
  set(
    types
    BF16
    BF8
    FP16
    FP32
    FP64
    FP8
    INT8
  )
  list(TRANSFORM types PREPEND CK_ENABLE_)
  target_compile_definitions(
    ${target}
    PRIVATE
      ${types}
      CK_TILE_FMHA_FWD_FAST_EXP2=1
      CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=3
      CK_USE_XDL
      USE_PROF_API=1
      __HIP_PLATFORM_HCC__=1
  )
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
endfunction()
