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

# The parent's CMAKE_CUDA_ARCHITECTURES, or "" if that is nobody's choice: the compiler's default,
# which project() fills in, or the OFF of a framework that writes its own flags.
function(_fa_cache_chosen_cuda_archs result)
  set(archs "${CMAKE_CUDA_ARCHITECTURES}")
  get_property(help CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY HELPSTRING)
  set(defaults "^(20|30|35|52)$")
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    set(defaults "^(52|75)$")
  endif()
  if(help STREQUAL "CUDA architectures" AND archs STREQUAL "$CACHE{CMAKE_CUDA_ARCHITECTURES}")
    string(REGEX REPLACE "${defaults}" "" archs "${archs}")
  elseif(DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT archs)
    set(archs "${TORCH_CUDA_ARCH_LIST}") # which PyTorch then goes by, if it is a variable
  endif()
  set(${result} "${archs}" PARENT_SCOPE)
endfunction()

# The lists of folders that a build searches. target/environment.py has the same.
function(_fa_cache_search_path_variables result)
  set(names "CPATH;C_INCLUDE_PATH;CPLUS_INCLUDE_PATH;OBJC_INCLUDE_PATH;LIBRARY_PATH")
  string(APPEND names ";CMAKE_PREFIX_PATH;CMAKE_INCLUDE_PATH;CMAKE_LIBRARY_PATH")
  string(
    APPEND names
    ";CMAKE_FRAMEWORK_PATH;CMAKE_APPBUNDLE_PATH;PKG_CONFIG_PATH;PKG_CONFIG_LIBDIR"
  )
  set(${result} "${names}" PARENT_SCOPE)
endfunction()

# All the variables that a build has as they were when it was configured: its PINNED.
function(_fa_cache_pinned_variables result)
  _fa_cache_search_path_variables(names)
  string(APPEND names ";CFLAGS;CXXFLAGS;CUDAFLAGS;HIPFLAGS;LDFLAGS;NVCC_PREPEND_FLAGS")
  string(APPEND names ";NVCC_APPEND_FLAGS;HIPCC_COMPILE_FLAGS_APPEND;HIPCC_LINK_FLAGS_APPEND")
  string(APPEND names ";CC;CXX;CUDACXX;CUDAHOSTCXX;NVCC_CCBIN;HIPCXX;CMAKE_POLICY_VERSION_MINIMUM")
  string(APPEND names ";CMAKE_DISABLE_PRECOMPILE_HEADERS;CMAKE_CROSSCOMPILING_EMULATOR")
  string(APPEND names ";CMAKE_OSX_ARCHITECTURES;MACOSX_DEPLOYMENT_TARGET;GCC_EXEC_PREFIX")
  string(APPEND names ";COMPILER_PATH;CCC_OVERRIDE_OPTIONS;PKG_CONFIG_SYSROOT_DIR;INCLUDES")
  string(APPEND names ";SYSTEM_INCLUDES;LIBRARIES;CUDAFE_FLAGS;PTXAS_FLAGS;HIP_COMPILE_CXX_AS_HIP")
  string(APPEND names ";HIP_CLANG_HCC_COMPAT_MODE;HCC_AMDGPU_TARGET;CL;_CL_;LINK;_LINK_")
  set(${result} "${names}" PARENT_SCOPE)
endfunction()

# Saves the variables that decide the result, so that they outlast this shell, as CXXFLAGS does.
function(_fa_cache_remember_environment)
  _fa_cache_arch_variables(names)
  _fa_cache_pinned_variables(pinned)
  list(
    APPEND names
    ${pinned}
    FA_CACHE_ARCHS
    FA_CACHE_SOURCE
    FA_CACHE_KERNELS
    FA_CACHE_TARGET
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
  # Such a store is refused later, by when it would have been saved.
  string(REGEX REPLACE "\\?anonymous=(true|false)([,;]|$)" "," stores "$CACHE{FA_CACHE_STORES}")
  if(stores MATCHES "((oci|gs|hf)://|az://[^,;/]*:)[^,;/]*@|(oci|gs|az|hf)://[^,;]*\\?")
    list(APPEND found FA_CACHE_STORES)
  endif()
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
