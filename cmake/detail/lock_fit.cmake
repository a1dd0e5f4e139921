# Whether a lock file is for this call and this host. Each check gives a misfit: the reason why not,
# or "". What CMake cannot judge counts as a misfit, and is left to the engine.
#
# The engine decides the same things. tests/cmake/test_lock_and_engine_agree.py holds both to one
# table of cases.
include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/arguments.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/environment.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/lock_environment.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/lock_host.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/lock_source.cmake")

# The call's CMAKE_ARGS, less those that only say how many steps run at once and what they print.
# recipes/watched/arguments.py has the same pattern.
function(_fa_cache_counting_arguments result call)
  _fa_cache_argument(arguments "${call}" CMAKE_ARGS)
  set(names "CMAKE_(JOB_POOL[A-Z_]+|BUILD_PARALLEL_LEVEL|VERBOSE_MAKEFILE|EXPORT_COMPILE_COMMANDS)")
  if(arguments MATCHES "-D(${names}|MAX_JOBS|NVCC_THREADS)[:=]")
    string(REPLACE "\\;" "," arguments "${arguments}")
    list(FILTER arguments EXCLUDE REGEX "^-D(${names}|MAX_JOBS|NVCC_THREADS)[:=]")
  endif()
  set(${result} "${arguments}" PARENT_SCOPE)
endfunction()

# A digest of what the engine keys besides the source and the archs; "" if there is nothing. Lock
# files hold it, so for the same call it must never change. <files_result> gets the files whose
# text is in it.
function(_fa_cache_call_digest result files_result call toolchain_file)
  set(text "")
  set(flags NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS HIPCC_COMPILE_FLAGS_APPEND HIPCC_LINK_FLAGS_APPEND)
  set(named_files ${toolchain_file})
  _fa_cache_project_source(project "${call}")
  if(NOT project STREQUAL "")
    _fa_cache_counting_arguments(arguments "${call}")
    string(TOLOWER "${CMAKE_BUILD_TYPE}" type)
    string(REGEX REPLACE "^release$" "" type "${type}")
    string(REGEX MATCH "^[0-9]+" cuda "${CMAKE_CUDA_COMPILER_VERSION}")
    string(APPEND text "|${type}|${CMAKE_CXX_COMPILER_ID}|${cuda}|${arguments}")
    foreach(keyword KEY SOURCE_SUBDIR ARCHS_VARIABLE ARCHS_SEPARATOR)
      _fa_cache_argument(value "${call}" ${keyword})
      string(APPEND text "|${value}")
    endforeach()
    foreach(keyword PYTHON COMPONENTS GIT_SUBMODULES)
      _fa_cache_argument(value "${call}" ${keyword})
      if(NOT value STREQUAL "")
        string(APPEND text "|${keyword}=${value}")
      endif()
    endforeach()
    _fa_cache_argument(patches "${call}" PATCHES)
    foreach(path IN LISTS patches)
      cmake_path(ABSOLUTE_PATH path)
      if(EXISTS "${path}" AND NOT IS_DIRECTORY "${path}")
        list(APPEND named_files "${path}")
      endif()
      string(APPEND text "|PATCH")
    endforeach()
    list(
      APPEND flags
      CFLAGS
      CXXFLAGS
      CUDAFLAGS
      HIPFLAGS
      LDFLAGS
    )
    foreach(argument IN LISTS arguments)
      string(REGEX REPLACE "^(-C|-D[^=]*=)(.*)" "\\2" path "${argument}")
      cmake_path(IS_PREFIX CMAKE_SOURCE_DIR "${path}" ours)
      if((ours OR path MATCHES "\\.cmake$") AND EXISTS "${path}" AND NOT IS_DIRECTORY "${path}")
        list(APPEND named_files "${path}")
      endif()
    endforeach()
  endif()
  foreach(name IN LISTS flags)
    _fa_cache_environment(value ${name})
    if(NOT value STREQUAL "")
      string(APPEND text "|${name}=${value}")
    endif()
  endforeach()
  foreach(path IN LISTS named_files)
    file(READ "${path}" content) # which drops carriage returns
    string(APPEND text "|${content}")
  endforeach()
  string(REPLACE "${CMAKE_BINARY_DIR}" "<build>" text "${text}")
  string(REPLACE "${CMAKE_SOURCE_DIR}" "<project>" text "${text}")
  if(NOT text STREQUAL "")
    string(SHA256 text "${text}")
  endif()
  set(${result} "${text}" PARENT_SCOPE)
  set(${files_result} "${named_files}" PARENT_SCOPE)
endfunction()

# The call's argument <name>, or else the setting of that name. "" means as the lock has it.
function(_fa_cache_stated result call name)
  _fa_cache_argument(value "${call}" ${name})
  if(value STREQUAL "")
    _fa_cache_setting(value ${name})
  endif()
  set(${result} "${value}" PARENT_SCOPE)
endfunction()

function(_fa_cache_archs_misfit result lock call)
  _fa_cache_stated(archs "${call}" ARCHS)
  _fa_cache_arch_variables(variables)
  foreach(variable IN LISTS variables)
    if(NOT archs AND variable MATCHES "^CMAKE_")
      set(archs "${${variable}}")
    endif()
    if(NOT archs)
      _fa_cache_environment(archs ${variable})
    endif()
  endforeach()
  # Next the engine would ask the GPUs. CMake cannot, and the parent's own variables are a hint.
  foreach(variable IN LISTS variables)
    if(NOT archs)
      set(archs "${${variable}}")
    endif()
  endforeach()
  string(TOLOWER "${archs}" words)
  string(REGEX REPLACE "([0-9af])-([0-9])" "\\1;\\2" words "${words}")
  string(REGEX REPLACE "[ ,]+" ";" words "${words}")
  string(REGEX REPLACE "sm_?|\\.|-real" "" words "${words}")
  string(REGEX REPLACE "([0-9af]+)\\+ptx" "\\1;\\1-virtual" words "${words}")
  _fa_cache_json_get(served "${lock}" request archs)
  list(JOIN served ", " served_text)
  _fa_cache_json_get(is_exact "${lock}" observed "exact archs")
  set(unasked "${served}")
  list(REMOVE_ITEM unasked "" ${words})
  set(${result} "" PARENT_SCOPE)
  if(is_exact AND words AND unasked)
    set(${result} "it serves the archs ${served_text} only together" PARENT_SCOPE)
  endif()
  foreach(word IN LISTS words)
    if(NOT word MATCHES "^([0-9]|gfx|$)") # a GPU's name, or a word such as `native`
      set(${result} "only the engine can tell which archs `${word}` means" PARENT_SCOPE)
      return()
    elseif(NOT word STREQUAL "" AND NOT word IN_LIST served)
      set(${result} "it serves the archs ${served_text}, and not ${word}" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

function(_fa_cache_kernels_misfit result lock call)
  _fa_cache_stated(kernels "${call}" KERNELS)
  _fa_cache_json_get(locked "${lock}" request kernels)
  set(${result} "" PARENT_SCOPE)
  if(NOT kernels STREQUAL "" AND NOT kernels STREQUAL locked)
    set(${result} "it is for the kernels ${locked}, and not ${kernels}" PARENT_SCOPE)
  endif()
endfunction()

# CMake cannot check a signature. `fa-cache lock` did, and recorded whose it was.
function(_fa_cache_keys_misfit result lock)
  _fa_cache_setting(trusted TRUSTED_KEYS)
  string(REGEX REPLACE "[, \n]+" ";" trusted "${trusted}")
  _fa_cache_json_get(signers "${lock}" "signed by")
  set(strangers ${signers})
  list(REMOVE_ITEM strangers "" ${trusted})
  set(${result} "" PARENT_SCOPE)
  if(NOT trusted STREQUAL "" AND (signers STREQUAL "" OR strangers))
    set(${result} "its pieces were not checked against these trusted keys" PARENT_SCOPE)
  endif()
endfunction()

# Why <lock> cannot serve <call>, or "". <watched_result> gets the source's path, if it was checked.
function(
  _fa_cache_lock_misfit
  result
  watched_result
  lock
  package
  call
  digest
)
  set(misfit "")
  set(watched "")
  _fa_cache_json_get(format "${lock}" format)
  _fa_cache_json_get(locked_package "${lock}" package)
  _fa_cache_json_get(locked_digest "${lock}" request call)
  string(JSON type ERROR_VARIABLE error TYPE "${lock}" pieces)
  string(JSON count ERROR_VARIABLE error LENGTH "${lock}" pieces)
  if(format GREATER 1)
    set(misfit "it has format ${format}, which needs a newer fa-cache")
  elseif(NOT format EQUAL 1 OR NOT type STREQUAL "ARRAY" OR NOT count GREATER 0)
    set(misfit "it is not a lock file")
  elseif(NOT locked_package STREQUAL package)
    set(misfit "it is for ${locked_package}")
  elseif(NOT locked_digest STREQUAL digest)
    set(misfit "it is for other arguments, flags, compilers or another build type")
  else()
    set(of_kernels "")
    _fa_cache_project_source(source "${call}")
    if(source STREQUAL "")
      _fa_cache_stated(source "${call}" SOURCE)
      _fa_cache_kernels_misfit(of_kernels "${lock}" "${call}")
    endif()
    _fa_cache_source_misfit(of_source watched "${lock}" "${source}")
    _fa_cache_archs_misfit(of_archs "${lock}" "${call}")
    _fa_cache_host_misfit(of_host "${lock}")
    _fa_cache_keys_misfit(of_keys "${lock}")
    _fa_cache_environment_misfit(of_environment "${lock}" "${call}")
    foreach(
      check
      source
      kernels
      archs
      host
      keys
      environment
    )
      if(misfit STREQUAL "")
        set(misfit "${of_${check}}")
      endif()
    endforeach()
  endif()
  set(${result} "${misfit}" PARENT_SCOPE)
  set(${watched_result} "${watched}" PARENT_SCOPE)
endfunction()
