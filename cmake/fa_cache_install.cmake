include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/detail/arguments.cmake")

#[=[
fa_cache_install(<name> [DESTINATION <dir>] [COMPONENT <component>]
                 [TARGETS <target>... [TARGETS_DESTINATION <dir>]])

Installs the shared libraries and kernels of <name>, which is flash_attention or an external project's name,
into DESTINATION (default: lib, or bin on Windows).

Each of TARGETS gets an RPATH that finds them from TARGETS_DESTINATION (default: bin for a program,
DESTINATION for a library), wherever the prefix is moved. Install those targets yourself.
#]=]
function(fa_cache_install name)
  list(APPEND CMAKE_MESSAGE_CONTEXT fa-cache)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DESTINATION;COMPONENT;TARGETS_DESTINATION" "TARGETS")
  _fa_cache_reject_unknown_arguments(fa_cache_install "${arg_UNPARSED_ARGUMENTS}" "")
  get_property(install_dir GLOBAL PROPERTY _fa_cache_${name}_install_dir)
  if(NOT install_dir)
    message(
      FATAL_ERROR
      "fa_cache_install: nothing is named '${name}'. Call "
      "fa_cache_external_project or fa_cache_flash_attention first."
    )
  endif()

  set(destination lib)
  if(DEFINED arg_DESTINATION)
    set(destination "${arg_DESTINATION}")
  elseif(WIN32)
    set(destination bin)
  endif()
  set(component "")
  if(DEFINED arg_COMPONENT)
    set(component COMPONENT "${arg_COMPONENT}")
  endif()

  if(name STREQUAL "flash_attention")
    # What an earlier install left could be run in place of these kernels.
    install(
      CODE "set(from [==[${install_dir}/lib]==])\nset(to [==[${destination}]==])"
      ${component}
    )
    install(
      SCRIPT "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/detail/remove_old_kernels.cmake"
      ${component}
    )
  endif()

  get_property(folders GLOBAL PROPERTY _fa_cache_${name}_library_folders)
  foreach(folder IN LISTS folders)
    install(
      DIRECTORY "${install_dir}/${folder}/"
      DESTINATION "${destination}"
      ${component}
      USE_SOURCE_PERMISSIONS
      FILES_MATCHING
      REGEX "\\.(so(\\.[0-9]+)*|dylib|dll)$"
      REGEX "/fa_kernels/([^/]+/([a-z0-9]+\\.cubin|features\\.txt)|on-demand/[^/]+)$"
      REGEX "/(cmake|pkgconfig|include|\\.fa-cache)$" EXCLUDE
    )
  endforeach()

  foreach(target IN LISTS arg_TARGETS)
    get_target_property(type ${target} TYPE)
    if(DEFINED arg_TARGETS_DESTINATION)
      set(from "${arg_TARGETS_DESTINATION}")
    elseif(type STREQUAL "EXECUTABLE")
      set(from bin)
    else()
      set(from "${destination}")
    endif()
    cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" NORMALIZE)
    cmake_path(
      ABSOLUTE_PATH destination
      BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}"
      NORMALIZE
      OUTPUT_VARIABLE to
    )
    cmake_path(RELATIVE_PATH to BASE_DIRECTORY "${from}")
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${to}")
  endforeach()
endfunction()
