include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/detail/provide.cmake")

# Lets <target> be built as <name> too, unless that is taken.
function(_fa_cache_also_name target name)
  if(NOT TARGET ${name})
    add_custom_target(${name})
    add_dependencies(${name} ${target})
  endif()
endfunction()

#[=[
fa_cache_external_project(<name>
  SOURCE_DIR <dir> | GIT_REPOSITORY <url> GIT_TAG <ref>
  LIBRARIES <path>...                  # in its install tree, such as lib/libfoo.so
  [SOURCE_SUBDIR <dir>] [ARCHS <arch>...] [CMAKE_ARGS <argument>...]
  [KEY <text>...]                      # whatever else the result depends on
  [UNKEYED_ARGS <argument>...]         # passed on like CMAKE_ARGS, but in no key
  [PYTHON <interpreter>]               # passed on; its ABI and its PyTorch are keyed, not its path
  [PATCHES <file>...]                  # applied to the build's own copy of the source
  [COMPONENTS <component>...]          # build and install only these
  [DEPENDS <target>...]                # a miss waits for these
  [GIT_SUBMODULES <path>...]           # the only ones that a miss fetches; "" for none
  [INPUTS <path>...]                   # vouches that no other file of the source matters
  [ARCHS_VARIABLE <name> [ARCHS_SEPARATOR <text>]]  # the project's own way to take the archs
  [HEADERS_ARGS <argument>...]         # make it install headers only, for a paddle+ store
  [LOCK_FILE <file>])

Provides the install tree of a CMake project: from the cache while configuring, or else compiled
while building.

Result:
  <name>::foo          an imported library for each of LIBRARIES, with the tree's include/
  <name>               a target that provides it, unless the project has its own of that name
  <name>_CACHE_HIT     TRUE if nothing is left to compile
  <name>_INSTALL_DIR   the install tree
#]=]
function(fa_cache_external_project name)
  list(APPEND CMAKE_MESSAGE_CONTEXT fa-cache)
  set(
    values
    SOURCE_DIR
    GIT_REPOSITORY
    GIT_TAG
    SOURCE_SUBDIR
    ARCHS_VARIABLE
    ARCHS_SEPARATOR
    LOCK_FILE
    PYTHON
  )
  set(
    lists
    ARCHS
    CMAKE_ARGS
    KEY
    INPUTS
    HEADERS_ARGS
    LIBRARIES
    UNKEYED_ARGS
    PATCHES
    COMPONENTS
    DEPENDS
    GIT_SUBMODULES
  )
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "${values}" "${lists}")
  _fa_cache_reject_unknown_arguments(
    fa_cache_external_project
    "${arg_UNPARSED_ARGUMENTS}"
    "${arg_LIBRARIES};${arg_CMAKE_ARGS};${arg_UNKEYED_ARGS};${arg_PATCHES}"
  )

  if(NOT name MATCHES "^[A-Za-z0-9_][A-Za-z0-9_.+-]*$" OR name MATCHES "^flash[-_]attention$")
    message(
      FATAL_ERROR
      "A project cannot be named '${name}'. Use letters, digits and _.+-, and "
      "leave flash_attention to fa_cache_flash_attention."
    )
  elseif(DEFINED arg_SOURCE_DIR AND (DEFINED arg_GIT_REPOSITORY OR DEFINED arg_GIT_TAG))
    message(FATAL_ERROR "${name}: give SOURCE_DIR or GIT_REPOSITORY, not both.")
  elseif(NOT DEFINED arg_SOURCE_DIR AND NOT (DEFINED arg_GIT_REPOSITORY AND DEFINED arg_GIT_TAG))
    message(FATAL_ERROR "${name}: give SOURCE_DIR, or GIT_REPOSITORY with GIT_TAG.")
  elseif(NOT DEFINED arg_LIBRARIES)
    message(FATAL_ERROR "${name}: list what it installs in LIBRARIES, such as lib/libfoo.so.")
  elseif("${arg_CMAKE_ARGS};${arg_UNKEYED_ARGS};${arg_PYTHON}" MATCHES "\\$<")
    message(
      FATAL_ERROR
      "${name}: an argument has a generator expression, but the lookup comes "
      "before those are evaluated. Pass its value instead."
    )
  elseif(PYTHON IN_LIST ARGN AND "${arg_PYTHON}" STREQUAL "")
    message(FATAL_ERROR "${name}: PYTHON names no interpreter. Call find_package(Python) first.")
  endif()
  if(DEFINED arg_SOURCE_DIR)
    cmake_path(ABSOLUTE_PATH arg_SOURCE_DIR NORMALIZE)
    string(REGEX REPLACE "(.)/$" "\\1" arg_SOURCE_DIR "${arg_SOURCE_DIR}")
  endif()

  set(keywords ${values} ${lists})
  list(TRANSFORM keywords PREPEND arg_)
  _fa_cache_json_of_variables(call ${keywords})
  set(target fa_cache_project_${name})
  _fa_cache_provide(hit install_dir ${name} ${name} ${target} "${call}")
  # Only at the end is it known whether the name is free. Such a call reads its variables then too.
  cmake_language(
    EVAL CODE
      "cmake_language(DEFER DIRECTORY \"\${CMAKE_SOURCE_DIR}\" CALL _fa_cache_also_name ${target} ${name})"
  )

  # A DLL and its import library share a name, and so a target.
  set(stems "")
  foreach(library IN LISTS arg_LIBRARIES)
    cmake_path(GET library FILENAME stem)
    string(REGEX REPLACE "\\.(so(\\.[0-9]+)*|dylib|dll\\.a|dll|lib|a)$" "" stem "${stem}")
    string(REGEX REPLACE "^lib(.+)" "\\1" stem "${stem}")
    if(NOT stem IN_LIST stems)
      list(APPEND stems "${stem}")
      set(files_of_${stem} "")
    endif()
    list(APPEND files_of_${stem} "${library}")
  endforeach()
  foreach(stem IN LISTS stems)
    _fa_cache_import(${name}::${stem} ${target} "${install_dir}" ${files_of_${stem}})
  endforeach()

  set(${name}_CACHE_HIT ${hit} PARENT_SCOPE)
  set(${name}_INSTALL_DIR "${install_dir}" PARENT_SCOPE)
endfunction()
