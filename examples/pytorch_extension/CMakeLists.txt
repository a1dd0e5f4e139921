# A Python package whose extension comes from a fork that links to PyTorch, as vLLM's does.
#   cmake -B build -DFaCache_DIR=$(fa-cache cmake-dir) -DFA_CACHE_ARCHS=90
#   cmake --build build && cmake --install build --prefix package
#   cd package && python -c "import attention_ops; print(attention_ops.built_for())"
cmake_minimum_required(VERSION 3.25)
project(server LANGUAGES NONE)
set(NVCC_THREADS 1 CACHE STRING "nvcc's threads for each file")

find_package(Python REQUIRED) # the one that has PyTorch; -DPython_EXECUTABLE names another
find_package(FaCache REQUIRED)
fa_cache_external_project(
  ops
  SOURCE_DIR fork
  PYTHON "${Python_EXECUTABLE}"
  COMPONENTS _attention_C # and not its extension for Hopper
  UNKEYED_ARGS -DNVCC_THREADS=${NVCC_THREADS}
  LIBRARIES attention_ops/_attention_C.so
)
fa_cache_add_publish_target()

install(DIRECTORY "${ops_INSTALL_DIR}/attention_ops" DESTINATION .)
# The fork does not install its Python files, so they are taken from its source.
install(DIRECTORY fork/attention_ops DESTINATION . FILES_MATCHING PATTERN "*.py")
