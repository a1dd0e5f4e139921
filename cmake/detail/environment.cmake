include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)

# Where archs are looked for when the setting has none, in order. target/archs.py has the same list.
function(_fa_cache_arch_variables result)
  set(
    ${result}
    CMAKE_CUDA_ARCHITECTURES
    CUDAARCHS
    FLASH_ATTN_CUDA_ARCHS
    TORCH_CUDA_ARCH_LIST
    CMAKE_HIP_ARCHITECTURES
    GPU_ARCHS
    PYTORCH_ROCM_ARCH
    PARENT_SCOPE
  )
endfunction()

# Saves the variables that decide the result, so that they outlast this shell, as CXXFLAGS does.
function(_fa_cache_remember_environment)
  _fa_cache_arch_variables(names)
  list(
    APPEND names
    FA_CACHE_ARCHS
    FA_CACHE_SOURCE
    FA_CACHE_KERNELS
    FA_CACHE_TARGET
    CFLAGS
    CXXFLAGS
    CUDAFLAGS
    HIPFLAGS
    LDFLAGS
    NVCC_PREPEND_FLAGS
    NVCC_APPEND_FLAGS
  )
  foreach(name IN LISTS names)
    if(DEFINED ENV{${name}})
      _fa_cache_without_login(value "$ENV{${name}}")
      file(WRITE "${CMAKE_BINARY_DIR}/CMakeFiles/fa-cache-environment/${name}" "${value}")
    endif()
  endforeach()
endfunction()

# <text> with no user name or password in its URLs.
function(_fa_cache_without_login result text)
  string(REGEX REPLACE "(https?://)([^/]*|[^/:@]*:[^0-9/][^@]*)@" "\\1" text "${text}")
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

# The environment variable <name>, as it is or else as it was remembered.
function(_fa_cache_environment result name)
  set(value "$ENV{${name}}")
  set(file "${CMAKE_BINARY_DIR}/CMakeFiles/fa-cache-environment/${name}")
  if(NOT DEFINED ENV{${name}} AND EXISTS "${file}")
    file(READ "${file}" value)
  endif()
  set(${result} "${value}" PARENT_SCOPE)
endfunction()

# The setting <name>, from its CMake variable or else the environment.
function(_fa_cache_setting result name)
  set(value "${FA_CACHE_${name}}")
  if(value STREQUAL "")
    _fa_cache_environment(value FA_CACHE_${name})
  endif()
  set(${result} "${value}" PARENT_SCOPE)
endfunction()

# Stops if -D has put a secret in CMakeCache.txt, which ends up in bug reports and CI artifacts.
function(_fa_cache_refuse_cached_secrets)
  set(found "")
  foreach(variable FA_CACHE_STORES FA_CACHE_SOURCE FA_CACHE_PREBUILT FA_CACHE_UPSTREAM_URL)
    _fa_cache_without_login(public "$CACHE{${variable}}")
    if(NOT public STREQUAL "$CACHE{${variable}}" OR public MATCHES "https?://[^,;?]*\\?")
      list(APPEND found ${variable})
    endif()
  endforeach()
  if("$CACHE{FA_CACHE_PREBUILT}" MATCHES "https?://[^,;]*/t/[^,;/]+/") # conda's kind of token
    list(APPEND found FA_CACHE_PREBUILT)
  endif()
  if(DEFINED CACHE{FA_CACHE_TOKEN})
    list(APPEND found FA_CACHE_TOKEN)
  endif()
  foreach(variable IN LISTS found)
    unset(${variable} CACHE)
  endforeach()
  if(found)
    list(JOIN found " and " found)
    message(
      FATAL_ERROR
      "${found} holds a secret, which -D would save in CMakeCache.txt. Set it "
      "in the environment instead, or use ~/.netrc."
    )
  endif()
endfunction()
