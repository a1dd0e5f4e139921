include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/json.cmake")

# Stops if <function> was given a word that it does not know: one that was left <unparsed>, or one
# that looks like a keyword among <items>, as a misspelt keyword after a list would.
function(_fa_cache_reject_unknown_arguments function unparsed items)
  list(FILTER items INCLUDE REGEX "^[A-Z][A-Z_]+$")
  foreach(word IN LISTS unparsed items)
    message(
      FATAL_ERROR
      "${function}: unknown argument '${word}'. The header of "
      "${function}.cmake lists the keywords."
    )
  endforeach()
endfunction()

# Helpers are given a public function's arguments as one value, a `call`: a JSON object with a
# member arg_<KEYWORD> for each that was given. This reads one, or gives "".
function(_fa_cache_argument result call keyword)
  _fa_cache_json_get(value "${call}" arg_${keyword})
  set(${result} "${value}" PARENT_SCOPE)
endfunction()

# An external project's source, in the form of the `source` setting. "" for any other call.
function(_fa_cache_project_source result call)
  _fa_cache_argument(source "${call}" SOURCE_DIR)
  _fa_cache_argument(repository "${call}" GIT_REPOSITORY)
  _fa_cache_argument(tag "${call}" GIT_TAG)
  if(NOT repository STREQUAL "")
    set(source "git+${repository}@${tag}")
  endif()
  set(${result} "${source}" PARENT_SCOPE)
endfunction()
