# Has a build configure again when a call's files change.
#
# CMAKE_CONFIGURE_DEPENDS cannot do that: it needs names that Ninja can read, and times that only
# move forward. So configuring records what each path is like, and a build starts with
# check_watched.cmake, which compares.
include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/lock_source.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/paths.cmake")

# A digest of a file's size and time, or of what git says of a checkout.
function(_fa_cache_path_state result path)
  set(state absent)
  if(IS_DIRECTORY "${path}")
    _fa_cache_checkout_state(state "${path}")
  elseif(EXISTS "${path}")
    file(SIZE "${path}" size)
    file(TIMESTAMP "${path}" time "%s.%f" UTC)
    set(state "${size} ${time}")
  endif()
  string(SHA256 state "${state}")
  set(${result} ${state} PARENT_SCOPE)
endfunction()

# Starts this configure's record, and adds the target fa_cache_watch, unless that is done.
function(_fa_cache_start_watching)
  if(TARGET fa_cache_watch)
    return()
  endif()
  set(folder "${CMAKE_BINARY_DIR}/CMakeFiles/fa-cache-watch")
  file(WRITE "${folder}/record.cmake" "")
  # If this configure fails, the record is not whole, and the next build must configure again.
  file(TOUCH "${folder}/changed")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${folder}/changed")
  set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_watched.cmake")
  set(check "${CMAKE_COMMAND}" "-Dfolder=${folder}")
  if(CMAKE_GENERATOR MATCHES "Ninja") # which makes the inputs of its own file before all else
    add_custom_target(
      fa_cache_watch
      COMMAND ${check} -P "${script}"
      BYPRODUCTS "${folder}/changed"
      COMMENT "Checking the sources of cached builds"
      USES_TERMINAL
      VERBATIM
    )
  else()
    add_custom_target(
      fa_cache_watch
      COMMAND ${check} "-Dbuild=${CMAKE_BINARY_DIR}" -P "${script}"
      VERBATIM
    )
  endif()
endfunction()

function(_fa_cache_record line)
  file(APPEND "${CMAKE_BINARY_DIR}/CMakeFiles/fa-cache-watch/record.cmake" "${line}\n")
endfunction()

# Watches a file or a git checkout, from now on.
function(_fa_cache_watch path)
  _fa_cache_path_state(state "${path}")
  _fa_cache_quote(path "${path}")
  _fa_cache_record("expect_state(${path} ${state})")
endfunction()

# Watches for the command in the list <words> to fail.
function(_fa_cache_watch_command words)
  _fa_cache_quote(words "${words}")
  _fa_cache_record("expect_success(${words})")
endfunction()
