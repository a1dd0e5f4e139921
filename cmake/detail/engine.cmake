include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/environment.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/json.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/watch.cmake")

# For find_program: whether <python> is 3.10 or newer. It need not start up to say so.
function(_fa_cache_check_python result python)
  execute_process(COMMAND "${python}" --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "^Python ([0-9.]+)" OR CMAKE_MATCH_1 VERSION_LESS 3.10)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# The command that runs the engine, or "" if there is no Python. FindPython is not used, because
# it would decide the parent's Python too.
function(_fa_cache_engine_command result)
  get_property(python GLOBAL PROPERTY _fa_cache_python)
  if(NOT python)
    _fa_cache_setting(candidates PYTHON)
    if(NOT candidates)
      # The environment that this copy is installed in has the dependencies already.
      if(CMAKE_CURRENT_FUNCTION_LIST_DIR MATCHES "^(.*)/[Ll]ib(64)?/(python[^/]*/)?site-packages/")
        set(candidates "${CMAKE_MATCH_1}/bin/python" "${CMAKE_MATCH_1}/Scripts/python.exe")
      endif()
      list(
        APPEND candidates
        ${Python_EXECUTABLE}
        ${Python3_EXECUTABLE}
        ${PYTHON_EXECUTABLE}
        python3
        python
        python3.14
        python3.13
        python3.12
        python3.11
        python3.10
      )
    endif()
    foreach(candidate IN LISTS candidates)
      set(python python-NOTFOUND)
      find_program(
        python
        NAMES "${candidate}"
        VALIDATOR _fa_cache_check_python
        NO_CACHE
        NO_DEFAULT_PATH
        NO_CMAKE_FIND_ROOT_PATH
        PATHS
        ENV PATH
      )
      if(python)
        set_property(GLOBAL PROPERTY _fa_cache_python "${python}")
        break()
      endif()
    endforeach()
  endif()
  if(python)
    set(${result} "${python}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/engine.py" PARENT_SCOPE)
  else()
    set(${result} "" PARENT_SCOPE)
  endif()
endfunction()

# Writes <folder>/call.json, which engine/call.py reads: the call, and the project's variables.
function(
  _fa_cache_write_call
  folder
  package
  call
  digest
  toolchain_file
)
  get_cmake_property(names VARIABLES)
  list(REMOVE_DUPLICATES names)
  set(passed "^(FA_CACHE_[A-Z_]+|FA_BUILD_WITH_CACHE|CUDAToolkit_ROOT")
  string(APPEND passed "|CMAKE_(C|CXX|CUDA|HIP|CUDA_HOST)_COMPILER(_LAUNCHER|_ROCM_ROOT|_ARG1)?")
  string(APPEND passed "|CMAKE_(CXX|CUDA)_COMPILER_ID|CMAKE_(C|CXX|CUDA)_COMPILER_VERSION")
  string(APPEND passed "|CMAKE_(COMMAND|BUILD_TYPE|CROSSCOMPILING|SYSTEM_NAME|SYSTEM_PROCESSOR)")
  string(APPEND passed "|CMAKE_(CUDA|HIP)_ARCHITECTURES|CMAKE_(CURRENT_)?(SOURCE|BINARY)_DIR)$")
  list(FILTER names INCLUDE REGEX "${passed}")
  set(CMAKE_TOOLCHAIN_FILE "${toolchain_file}")
  _fa_cache_checks_first(checks_first)
  _fa_cache_json_of_variables(variables ${names} CMAKE_TOOLCHAIN_FILE package checks_first)
  file(WRITE "${folder}/call.json" "[${call}, ${variables}, \"${digest}\"]")
endfunction()

# Has the engine look up the call that was written to <folder>. Sets, each after <prefix>_:
#   hit      whether nothing is left to compile
#   step     whether the build must run the engine: "once", "always" or ""
#   watcher  a command that fails once that is out of date, or ""
#   for_make the paths that this command looks at, for _fa_cache_tell_make
#   outputs  the files in <folder>/install that this step may replace
function(_fa_cache_run_engine prefix engine folder)
  file(REMOVE "${folder}/result.cmake")
  execute_process(COMMAND ${engine} configure "${folder}" RESULT_VARIABLE status)
  file(REMOVE "${folder}/call.json") # a store's URL in it may hold a secret
  set(error "fa-cache's engine stopped (${status}). Its message is above.")
  include("${folder}/result.cmake" OPTIONAL) # sets error, or else those five
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${error}")
  endif()
  foreach(
    name
    hit
    step
    watcher
    for_make
    outputs
  )
    set(${prefix}_${name} "${${name}}" PARENT_SCOPE)
  endforeach()
endfunction()

# Has fa_cache_publish, if it exists yet, cover every call so far.
function(_fa_cache_update_publish_target)
  get_property(targets GLOBAL PROPERTY _fa_cache_targets)
  get_property(folders GLOBAL PROPERTY _fa_cache_request_folders)
  if(TARGET fa_cache_publish AND targets)
    add_dependencies(fa_cache_publish ${targets})
    set_property(TARGET fa_cache_publish PROPERTY FA_CACHE_REQUESTS ${folders})
  endif()
endfunction()
