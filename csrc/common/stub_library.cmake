# Links <target> to the library <file>, such as libdl.so.2, for the symbols that follow. The real one
# need not be on this machine: the linker is given one of that name whose functions are empty.
include_guard()

function(fa_link_to_stub target file)
  set(start "extern \"C\"")
  if(WIN32)
    string(APPEND start " __declspec(dllexport)")
  endif()
  list(TRANSFORM ARGN REPLACE ".+" "${start} void \\0() {}" OUTPUT_VARIABLE lines)
  list(JOIN lines "\n" text)
  file(CONFIGURE OUTPUT ${file}.cpp CONTENT "${text}")
  set(stub ${target}-${file})
  add_library(${stub} SHARED "${CMAKE_CURRENT_BINARY_DIR}/${file}.cpp")
  set_target_properties(
    ${stub}
    PROPERTIES PREFIX "" OUTPUT_NAME ${file} SUFFIX ""
  )
  if(WIN32)
    target_link_libraries(${target} PRIVATE ${stub})
  else()
    target_link_libraries(${target} PRIVATE -Wl,--no-as-needed ${stub} -Wl,--as-needed)
  endif()
endfunction()
