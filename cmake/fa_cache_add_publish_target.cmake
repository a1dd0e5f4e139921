include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/detail/arguments.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/detail/engine.cmake")

#[=[
fa_cache_add_publish_target([TO <store>])

Adds the target fa_cache_publish, which is not part of `all`. It builds what this project asked
fa-cache for, before or after this call, and publishes whatever of it was compiled here: to TO, or
else to the first of the stores that can be written.
#]=]
function(fa_cache_add_publish_target)
  list(APPEND CMAKE_MESSAGE_CONTEXT fa-cache)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "TO" "")
  _fa_cache_reject_unknown_arguments(fa_cache_add_publish_target "${arg_UNPARSED_ARGUMENTS}" "")
  if(TARGET fa_cache_publish)
    return()
  endif()

  _fa_cache_engine_command(engine)
  if(NOT engine)
    set(
      engine
      "${CMAKE_COMMAND}"
      -E
      echo
      "fa-cache: publishing needs Python 3.10 or newer"
      COMMAND
      "${CMAKE_COMMAND}"
      -E
      false
    )
  endif()
  # In a file, so that no shell or build tool has a say in what the text means.
  set(to_file "${CMAKE_BINARY_DIR}/fa-cache/publish-to.txt")
  file(WRITE "${to_file}" "${arg_TO}")
  add_custom_target(
    fa_cache_publish
    COMMAND ${engine} publish "${to_file}" "$<TARGET_PROPERTY:fa_cache_publish,FA_CACHE_REQUESTS>"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMAND_EXPAND_LISTS
    USES_TERMINAL
    VERBATIM
  )
  _fa_cache_update_publish_target()
endfunction()
