# A framework that keeps its own fork of flash-attention, and fa-cache itself, as submodules.
# set_up.sh makes a repository of this folder with both.
cmake_minimum_required(VERSION 3.25)
project(framework LANGUAGES CXX)

add_subdirectory(third_party/fa-cache)
fa_cache_external_project(
  flashattn
  SOURCE_DIR third_party/flashattn
  ARCHS_VARIABLE NVCC_ARCH_BIN
  ARCHS_SEPARATOR -
  HEADERS_ARGS -DSKIP_BUILD_FA=ON
  LIBRARIES lib/libflashattn.so
)
fa_cache_add_publish_target()

add_executable(framework main.cpp)
target_link_libraries(framework PRIVATE flashattn::flashattn)

install(TARGETS framework)
fa_cache_install(flashattn TARGETS framework)
