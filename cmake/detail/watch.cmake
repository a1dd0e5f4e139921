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

# Whether the check can be an input of the build tool's own file, which Ninja makes before all else.
# CMake allows no output with some characters in its path.
function(_fa_cache_checks_first result)
  set(${result} FALSE PARENT_SCOPE)
  if(CMAKE_GENERATOR MATCHES "Ninja" AND NOT CMAKE_BINARY_DIR MATCHES "[#<>]")
    set(${result} TRUE PARENT_SCOPE)
  endif()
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
  # If this module has moved, the check must pass, so that CMake can go on to find it again.
  _fa_cache_quote(checker "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_watched.cmake")
  set(script "${folder}/check.cmake")
  file(WRITE "${script}" "cmake_minimum_required(VERSION 3.25)\ninclude(${checker} OPTIONAL)\n")
  set(check "${CMAKE_COMMAND}" "-Dfolder=${folder}")
  _fa_cache_checks_first(checks_first)
  if(checks_first)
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

# Make runs the check only as a target, when it has read the others already. So it is also told of
# those <paths> that it can watch by itself, and for them configures again before it starts.
function(_fa_cache_tell_make paths)
  _fa_cache_checks_first(checks_first)
  if(checks_first)
    return()
  endif()
  file(TOUCH "${CMAKE_BINARY_DIR}/CMakeFiles/fa-cache-watch/now")
  foreach(path IN LISTS paths)
    if(
      EXISTS "${path}"
      AND "${CMAKE_BINARY_DIR}/CMakeFiles/fa-cache-watch/now" IS_NEWER_THAN "${path}"
    )
      set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    endif()
  endforeach()
endfunction()

# Watches a file or a git checkout, from now on.
function(_fa_cache_watch path)
  _fa_cache_path_state(state "${path}")
  _fa_cache_quote(quoted "${path}")
  _fa_cache_record("expect_state(${quoted} ${state})")
  _fa_cache_checks_first(checks_first)
  if(NOT checks_first AND NOT path MATCHES "[][;\\\"$]")
    if(IS_DIRECTORY "${path}")
      _fa_cache_plain_paths_of_checkout(path "${path}")
    endif()
    _fa_cache_tell_make("${path}")
  endif()
endfunction()

# Watches for the command in the list <words> to fail.
function(_fa_cache_watch_command words)
  _fa_cache_quote(words "${words}")
  _fa_cache_record("expect_success(${words})")
endfunction()
