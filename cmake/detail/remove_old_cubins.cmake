# An install script. For each library piece in the folder <from>, it removes the cubins of that name
# from the destination <to>.
cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
file(GLOB libraries RELATIVE "${from}" "${from}/fa_kernels/*.so" "${from}/fa_kernels/*.dll")
foreach(library IN LISTS libraries)
  cmake_path(REMOVE_EXTENSION library OUTPUT_VARIABLE piece)
  set(folder "$ENV{DESTDIR}${to}/${piece}")
  file(REMOVE "${folder}/features.txt" "${folder}/plain.cubin" "${folder}/causal.cubin")
endforeach()
