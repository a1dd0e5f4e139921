# One kernel piece: upstream's file FA_FILE, unchanged, for FA_ARCH. It defines FA_FUNCTIONS.
cmake_minimum_required(VERSION 3.25)
include(../../common/standalone.cmake)
include(../common/upstream.cmake)

fa_write_lines(fa_functions.inc "${FA_FUNCTIONS}")
fa_write_lines(fa_upstream.inc "#include \"${FA_FILE}\"")
configure_file(piece.cu ${FA_PIECE}.cu COPYONLY) # so that the build's progress names the piece
add_library(${FA_PIECE} MODULE "${CMAKE_CURRENT_BINARY_DIR}/${FA_PIECE}.cu")
fa_standalone_library(${FA_PIECE})
fa_see_upstream(${FA_PIECE})
set_target_properties(
  ${FA_PIECE}
  PROPERTIES PREFIX "" CUDA_ARCHITECTURES "${FA_ARCH}-real" CUDA_RUNTIME_LIBRARY Static
)
target_link_options(${FA_PIECE} PRIVATE "LINKER:--wrap=cudaGetLastError")

install(TARGETS ${FA_PIECE} LIBRARY DESTINATION lib/fa_kernels)
