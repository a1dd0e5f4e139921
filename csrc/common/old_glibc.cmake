include("${CMAKE_CURRENT_LIST_DIR}/stub_library.cmake")

# Makes <target> load with glibc 2.17, though it is built with a newer one; or on Windows, with none
# of MinGW's own libraries. Zig does both by itself.
#
# glibc 2.34 moved these functions into libc.so.6, under a new symbol version. Linking to stubs of
# their old libraries leaves the references with no version, which any glibc resolves.
function(fa_link_for_old_glibc target)
  if(WIN32 AND NOT FA_IS_ZIG)
    target_link_options(${target} PRIVATE -static -s)
  endif()
  if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR FA_IS_ZIG)
    return()
  endif()
  set(loading dladdr dlerror dlopen dlsym)
  fa_link_to_stub(${target} libdl.so.2 ${loading})
  set(threads pthread_getspecific pthread_setspecific pthread_key_create pthread_key_delete)
  # By the last, some libstdc++ tells that threads exist.
  fa_link_to_stub(${target} libpthread.so.0 ${threads} pthread_once __pthread_key_create)
  target_sources(${target} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/old_glibc.cpp")
  set_source_files_properties(
    "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/old_glibc.cpp"
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  )
endfunction()
