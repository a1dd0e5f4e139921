# The project that a miss builds. The engine lists the missing pieces in FA_PIECES_FILE.
#
# This file is in every piece's key. What concerns one kind of piece belongs in that kind's folder.
cmake_minimum_required(VERSION 3.25)
project(fa_pieces LANGUAGES ${FA_LANGUAGES})

# Builds <recipe> as the target <name>, installs it to stage/<name> and tells the engine, which
# packs it while the other pieces are still compiling.
function(fa_add_piece name recipe binary_dir)
  set(FA_PIECE "${name}")
  add_subdirectory("${recipe}" "${binary_dir}")
  add_custom_target(
    stage-${name}
    ALL
    COMMAND "${CMAKE_COMMAND}" -E rm -rf "stage/${name}"
    COMMAND
      "${CMAKE_COMMAND}" --install "${binary_dir}" --prefix "${CMAKE_BINARY_DIR}/stage/${name}"
    COMMAND "${CMAKE_COMMAND}" -E echo "staged piece ${name}"
    VERBATIM
  )
  add_dependencies(stage-${name} ${name})
endfunction()

include("${FA_PIECES_FILE}")
