cmake_minimum_required(VERSION 3.25)
project(attention_app LANGUAGES C)

find_package(FaCache REQUIRED) # found through build-system.requires
fa_cache_flash_attention()

add_library(native MODULE native.c)
target_link_libraries(native PRIVATE FaCache::flash_attention)

install(TARGETS native DESTINATION attention_app)
fa_cache_install(
  flash_attention
  DESTINATION attention_app/lib
  TARGETS native
  TARGETS_DESTINATION attention_app
)
