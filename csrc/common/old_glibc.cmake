# Makes <target> load with glibc 2.17, though it is built with a newer one.
#
# glibc 2.34 moved these functions into libc.so.6, under a new symbol version. Linking to empty
# libraries of their old names leaves the references with no version, which any glibc resolves.
function(fa_link_for_old_glibc target)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
    return()
  endif()
  set(dl.so.2 dladdr dlerror dlopen dlsym)
  set(
    pthread.so.0
    getspecific
    key_create
    key_delete
    once
    setspecific
  )
  list(TRANSFORM pthread.so.0 PREPEND pthread_)
  list(APPEND pthread.so.0 __pthread_key_create) # by which some libstdc++ tells that threads exist
  foreach(library IN ITEMS dl.so.2 pthread.so.0)
    list(TRANSFORM ${library} REPLACE ".+" "extern \"C\" void \\0() {}")
    list(JOIN ${library} "\n" text)
    file(CONFIGURE OUTPUT ${library}.cpp CONTENT "${text}")
    add_library(${target}-${library} SHARED "${CMAKE_CURRENT_BINARY_DIR}/${library}.cpp")
    set_target_properties(${target}-${library} PROPERTIES OUTPUT_NAME ${library} SUFFIX "")
    target_link_libraries(${target} PRIVATE -Wl,--no-as-needed ${target}-${library} -Wl,--as-needed)
  endforeach()
  target_sources(${target} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/old_glibc.cpp")
  set_source_files_properties(
    "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/old_glibc.cpp"
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  )
endfunction()
