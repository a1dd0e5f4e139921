# Tells <target> what was read from the source tree. FA_UPSTREAM is the namespace of its structs and
# entry points, and may be empty. "entries.inc" has a line for each of FA_ENTRIES:
#
#   FA_ENTRY(family, head dim, is bf16, serves plain calls, serves causal calls, function)
function(fa_describe_upstream target)
  list(TRANSFORM FA_ENTRIES REPLACE ".+" "FA_ENTRY(\\0)\n" OUTPUT_VARIABLE lines)
  list(JOIN lines "" text)
  file(CONFIGURE OUTPUT entries.inc CONTENT "@text@" @ONLY)
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
  target_compile_definitions(${target} PRIVATE "FA_UPSTREAM=${FA_NAMESPACE}")
endfunction()
