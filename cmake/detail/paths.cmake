# How a path gets through CMake's globs and scripts as the text that it is.
include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)

# <path> as a pattern for file(GLOB) that matches only itself. Use it in quotes.
function(_fa_cache_glob_literal result path)
  string(REGEX REPLACE "([[*?])" "[\\1]" pattern "${path}")
  set(${result} "${pattern}" PARENT_SCOPE)
endfunction()

# <text> as one argument in a script. util/cmake_text.py does the same for the engine.
function(_fa_cache_quote result text)
  string(REGEX REPLACE "([\\\"$])" "\\\\\\1" text "${text}")
  set(${result} "\"${text}\"" PARENT_SCOPE)
endfunction()
