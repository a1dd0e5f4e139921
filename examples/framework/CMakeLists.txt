# A framework that keeps its own fork of flash-attention, and fa-cache itself, as submodules.
# set_up.sh makes a repository of this folder with both.
cmake_minimum_required(VERSION 3.25)
project(framework LANGUAGES CXX)
option(WITH_FLASHATTN_V3 "Add the fork's libraries for Hopper" ON)
set(FORK_JOBS 2 CACHE STRING "How many of the fork's files to compile at once")

set(libraries lib/libflashattn.so)
if(WITH_FLASHATTN_V3)
  list(APPEND libraries lib/libflashattnv3.so lib/libflashmaskv2.so)
endif()

add_subdirectory(third_party/fa-cache)
fa_cache_external_project(
  flashattn
  SOURCE_DIR third_party/flashattn
  SOURCE_SUBDIR csrc
  ARCHS_VARIABLE NVCC_ARCH_BIN
  ARCHS_SEPARATOR -
  CMAKE_ARGS
    -DCMAKE_BUILD_TYPE=Release # whatever the framework's is
    -DWITH_FLASHATTN_V3=${WITH_FLASHATTN_V3}
    -DCMAKE_JOB_POOLS:STRING=compile=${FORK_JOBS} # job pools are in no key
    -DCMAKE_JOB_POOL_COMPILE:STRING=compile
  HEADERS_ARGS -DSKIP_BUILD_FA=ON
  LIBRARIES ${libraries}
)
fa_cache_add_publish_target()

add_executable(framework main.cpp)
target_link_libraries(framework PRIVATE flashattn::flashattn)

install(TARGETS framework)
fa_cache_install(flashattn TARGETS framework)
