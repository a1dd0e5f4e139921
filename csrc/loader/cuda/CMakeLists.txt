cmake_minimum_required(VERSION 3.25)
include(loader.cmake)
find_package(CUDAToolkit REQUIRED)

fa_cuda_loader()
target_link_libraries(${FA_PIECE} PRIVATE CUDA::cudart_static)
