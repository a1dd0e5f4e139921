# In place of a real fork, two small PyTorch extensions that are built the way vLLM's fork is.
cmake_minimum_required(VERSION 3.25)
project(attention_ops LANGUAGES CXX CUDA)
set(CMAKE_CXX_STANDARD 20)

# It asks its Python where PyTorch is. PyTorch's CMake files then choose the archs' flags.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import torch; print(torch.utils.cmake_prefix_path, end='')"
  OUTPUT_VARIABLE torch_prefix
  COMMAND_ERROR_IS_FATAL ANY
)
find_package(Torch REQUIRED PATHS "${torch_prefix}" NO_DEFAULT_PATH)

# Each extension is an install component of its own name.
foreach(name _attention_C _attention_hopper_C)
  python_add_library(${name} MODULE csrc/ops.cpp csrc/scale.cu)
  target_link_libraries(${name} PRIVATE torch)
  target_compile_definitions(${name} PRIVATE EXTENSION=${name})
  if(NVCC_THREADS)
    target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--threads=${NVCC_THREADS}>")
  endif()
  set_target_properties(${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${name} LIBRARY DESTINATION attention_ops COMPONENT ${name})
endforeach()
