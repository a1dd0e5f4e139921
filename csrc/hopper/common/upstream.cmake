include("${CMAKE_CURRENT_LIST_DIR}/../../common/setup_flags.cmake")

# Writes the list <lines> to the file <name>, where the current folder's target can include it.
function(fa_write_lines name lines)
  list(JOIN lines "\n" text)
  file(CONFIGURE OUTPUT "${name}" CONTENT "@text@\n" @ONLY)
endfunction()

# Has <target> see upstream's headers and ours, whose names all start with fa_ so that a fork's do
# not clash. fa_stubs.h defines the functions FA_ELSEWHERE for it.
function(fa_see_upstream target)
  fa_write_lines(fa_elsewhere.inc "${FA_ELSEWHERE}")
  set_property(TARGET ${target} PROPERTY INCLUDE_DIRECTORIES "")
  fa_use_setup_flags(${target} -O3 ${FA_CXX_FLAGS})
  target_include_directories(
    ${target}
    PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}" "${CMAKE_CURRENT_BINARY_DIR}"
  )
endfunction()
