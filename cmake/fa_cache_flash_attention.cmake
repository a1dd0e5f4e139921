include_guard(GLOBAL)
cmake_policy(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/detail/provide.cmake")

#[=[
fa_cache_flash_attention([ARCHS <arch>...] [SOURCE <source>] [KERNELS <set>...] [LOCK_FILE <file>])

Provides flash-attention's kernels behind libfa_kernels and its C API: from the cache while
configuring, or else compiled while building. An argument overrides the setting of its name.

Result:
  FaCache::flash_attention     the imported library, with fa_kernels.h
  flash_attention_CACHE_HIT    TRUE if nothing is left to compile
  flash_attention_INSTALL_DIR  the folder that holds lib/ and include/
#]=]
function(fa_cache_flash_attention)
  list(APPEND CMAKE_MESSAGE_CONTEXT fa-cache)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "SOURCE;LOCK_FILE" "ARCHS;KERNELS")
  _fa_cache_reject_unknown_arguments(fa_cache_flash_attention "${arg_UNPARSED_ARGUMENTS}" "")

  set(arg_LIBRARIES lib/libfa_kernels.so)
  if(WIN32)
    set(arg_LIBRARIES lib/fa_kernels.dll lib/fa_kernels.lib)
  endif()
  _fa_cache_json_of_variables(
    call
    arg_SOURCE
    arg_LOCK_FILE
    arg_ARCHS
    arg_KERNELS
    arg_LIBRARIES
  )
  _fa_cache_provide(
    hit
    install_dir
    flash_attention
    flash-attention
    fa_cache_flash_attention
    "${call}"
  )
  _fa_cache_import(
    FaCache::flash_attention
    fa_cache_flash_attention
    "${install_dir}"
    ${arg_LIBRARIES}
  )

  set(flash_attention_CACHE_HIT ${hit} PARENT_SCOPE)
  set(flash_attention_INSTALL_DIR "${install_dir}" PARENT_SCOPE)
endfunction()
