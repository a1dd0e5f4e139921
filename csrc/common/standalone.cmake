# Makes <target> a library that needs neither PyTorch, a CUDA toolkit nor a recent libstdc++, and
# exports only the symbols that start with `fa_`.
function(fa_standalone_library target)
  set(common "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  target_include_directories(${target} PRIVATE "${common}" "${common}/stubs")
  if(WIN32)
    set_target_properties(${target} PROPERTIES MSVC_RUNTIME_LIBRARY MultiThreaded)
    target_compile_definitions(${target} PRIVATE _USE_MATH_DEFINES NOMINMAX)
    target_compile_options(
      ${target}
      PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=/Zc:__cplusplus>"
    )
    return()
  endif()
  # libgcc stays shared: every system has it, and its static unwinder needs a newer glibc.
  target_link_options(
    ${target}
    PRIVATE
      -static-libstdc++
      -s
      "LINKER:--no-undefined"
      "LINKER:--as-needed"
      "LINKER:--gc-sections"
      "LINKER:--version-script=${common}/exports.map"
  )
  set_target_properties(${target} PROPERTIES SKIP_BUILD_RPATH ON INSTALL_RPATH "")
endfunction()
