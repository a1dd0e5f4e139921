# An install script. For each piece in the folder <from>, it removes the cubins of that name from the
# destination <to>. It also removes any record of kernels=on-demand, which may be of another source.
cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
include("${CMAKE_CURRENT_LIST_DIR}/paths.cmake")
_fa_cache_glob_literal(pattern "${from}")
file(GLOB pieces RELATIVE "${from}" "${pattern}/fa_kernels/*")
list(TRANSFORM pieces REPLACE "\\.(so|dll)$" "")
foreach(piece IN LISTS pieces ITEMS fa_kernels/on-demand)
  file(REMOVE_RECURSE "$ENV{DESTDIR}${to}/${piece}")
endforeach()
