"""Any CMake project, as one piece: its install tree."""
