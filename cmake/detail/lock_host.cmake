# Whether this host can run a lock file's pieces, as far as CMake alone can find out.
include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/environment.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/json.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/paths.cmake")

# The paths of this machine's shared libraries. Of two with one name, the first is the one loaded.
function(_fa_cache_shared_libraries result)
  set(libraries "")
  string(REPLACE ":" ";" folders "$ENV{LD_LIBRARY_PATH}")
  foreach(folder IN LISTS folders)
    _fa_cache_glob_literal(pattern "${folder}")
    file(GLOB found "${pattern}/*.so*")
    list(APPEND libraries ${found})
  endforeach()
  execute_process(COMMAND /sbin/ldconfig -p OUTPUT_VARIABLE text ERROR_QUIET)
  string(REGEX MATCHALL "64[^)\n]*\\) => [^\n]+" found "${text}")
  list(TRANSFORM found REPLACE "^.* => " "")
  list(APPEND libraries ${found})
  foreach(
    folder
    IN
    LISTS CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES
    ITEMS "$ENV{CUDA_HOME}/lib64" /usr/local/cuda/lib64 /opt/rocm/lib
  )
    _fa_cache_glob_literal(pattern "${folder}")
    file(GLOB found "${pattern}/*.so*")
    list(APPEND libraries ${found})
  endforeach()
  set(${result} "${libraries}" PARENT_SCOPE)
endfunction()

# The version of <name> that this Linux machine has, or "" if that is not known. <name> is a field
# of the `target` setting, and <libraries> are the machine's.
function(_fa_cache_own_version result name libraries)
  set(version "")
  if(name STREQUAL "glibc")
    find_program(_fa_cache_getconf getconf PATHS /usr/bin /bin NO_CACHE)
    execute_process(
      COMMAND "${_fa_cache_getconf}" GNU_LIBC_VERSION
      OUTPUT_VARIABLE text
      ERROR_QUIET
    )
    string(REGEX MATCH "[0-9]+\\.[0-9]+" version "${text}")
  elseif(name STREQUAL "driver" AND EXISTS /proc/driver/nvidia/version)
    file(READ /proc/driver/nvidia/version text)
    string(REGEX MATCH "[0-9][0-9][0-9]+\\.[0-9]+" version "${text}")
  elseif(name STREQUAL "rocm")
    if(";${libraries};" MATCHES ";([^;]*/libamdhip64\\.so[^;]*);")
      file(REAL_PATH "${CMAKE_MATCH_1}" runtime)
      string(REGEX MATCH "[0-9]+\\.[0-9]+(\\.[0-9]+)?$" version "${runtime}")
    endif()
  elseif(name STREQUAL "glibcxx" OR name STREQUAL "cxxabi")
    if(";${libraries};" MATCHES ";([^;]*/libstdc\\+\\+\\.so\\.6);")
      string(TOUPPER "${name}_" prefix)
      file(STRINGS "${CMAKE_MATCH_1}" versions REGEX "^${prefix}[0-9.]+$")
      list(SORT versions COMPARE NATURAL)
      string(REGEX MATCH "[0-9.]+$" version "${versions}")
    endif()
  endif()
  set(${result} "${version}" PARENT_SCOPE)
endfunction()

# What the `target` setting last says of its field <name>, or else <found>.
function(_fa_cache_target_field result name found)
  _fa_cache_setting(target TARGET)
  string(TOLOWER "${target}" target)
  if(",${target}" MATCHES "^.*[,; \n]${name}[ \t]*=[ \t]*([^,; \t\n]+)")
    set(found "${CMAKE_MATCH_1}")
  endif()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

function(_fa_cache_normal_machine result name)
  string(TOLOWER "${name}" name)
  string(REGEX REPLACE "^(amd64|x64)$" "x86_64" name "${name}")
  string(REGEX REPLACE "^arm64$" "aarch64" name "${name}")
  set(${result} "${name}" PARENT_SCOPE)
endfunction()

# Describes the machine that will run the code: sets <prefix>_<field> for each field of the `target`
# setting, and <prefix>_libraries. What is not known is "".
function(_fa_cache_describe_host prefix)
  string(TOLOWER "${CMAKE_SYSTEM_NAME}" own_os)
  _fa_cache_normal_machine(own_machine "${CMAKE_SYSTEM_PROCESSOR}")
  set(can_look FALSE)
  if(own_os STREQUAL "linux" AND NOT CMAKE_CROSSCOMPILING)
    set(can_look TRUE)
    _fa_cache_own_version(glibc glibc "")
    if(glibc STREQUAL "")
      set(own_os linux-musl)
    endif()
  endif()
  _fa_cache_target_field(os os "${own_os}")
  _fa_cache_target_field(machine machine "${own_machine}")
  _fa_cache_normal_machine(machine "${machine}")

  set(libraries "")
  if(NOT os STREQUAL own_os OR NOT machine STREQUAL own_machine)
    set(can_look FALSE)
  elseif(can_look)
    _fa_cache_shared_libraries(libraries)
  endif()
  foreach(
    field
    glibc
    glibcxx
    cxxabi
    driver
    cuda
    rocm
  )
    set(found "")
    if(can_look)
      _fa_cache_own_version(found ${field} "${libraries}")
    endif()
    _fa_cache_target_field(has_${field} ${field} "${found}")
    set(${prefix}_${field} "${has_${field}}" PARENT_SCOPE)
  endforeach()
  if(has_driver STREQUAL "" AND has_cuda STREQUAL "") # then what a fresh build would use
    set(${prefix}_cuda "${CMAKE_CUDA_COMPILER_VERSION}" PARENT_SCOPE)
  endif()
  set(${prefix}_os "${os}" PARENT_SCOPE)
  set(${prefix}_machine "${machine}" PARENT_SCOPE)
  set(${prefix}_libraries "${libraries}" PARENT_SCOPE)
endfunction()

# Why the host cannot run the pieces of <lock>, or "".
function(_fa_cache_host_misfit result lock)
  _fa_cache_describe_host(has)
  set(misfit "")
  _fa_cache_json_members(needs "${lock}" needs)
  list(REMOVE_ITEM needs os machine libraries)
  foreach(name IN LISTS needs)
    _fa_cache_json_get(needed "${lock}" needs "${name}")
    if(NOT name MATCHES "^(glibc|glibcxx|cxxabi|cuda|driver|rocm)$")
      set(misfit "it needs ${name} ${needed}, which only a newer fa-cache can check")
    elseif(NOT has_${name} STREQUAL "")
      string(REGEX MATCH "^[0-9]+" major "${has_${name}}")
      # Each major of ROCm has a runtime library of its own name, so a later one is no use.
      if(has_${name} VERSION_LESS needed OR (name STREQUAL "rocm" AND needed VERSION_LESS major))
        set(misfit "it needs ${name} ${needed}, and this host has ${has_${name}}")
      endif()
    endif()
  endforeach()
  _fa_cache_json_get(libraries "${lock}" needs libraries)
  foreach(library IN LISTS libraries)
    string(FIND "${has_libraries};" "/${library};" position)
    if(NOT has_libraries STREQUAL "" AND position EQUAL -1)
      set(misfit "it needs ${library}, which this host lacks")
    endif()
  endforeach()
  foreach(field os machine)
    _fa_cache_json_get(needed "${lock}" needs ${field})
    if(NOT has_${field} STREQUAL needed)
      set(misfit "its ${field} is ${needed}, and this host's is ${has_${field}}")
    endif()
  endforeach()
  set(${result} "${misfit}" PARENT_SCOPE)
endfunction()
