# Writes <unit>, which has the preprocessor lines of upstream's <file> and then takes the address of
# each kernel in the mangled <names>. So nvcc compiles those, and none of the file's others.
function(fa_write_named_kernels unit file names)
  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit)
  find_program(FA_DEMANGLER NAMES c++filt llvm-cxxfilt HINTS "${toolkit}" REQUIRED)
  file(STRINGS "${file}" lines REGEX "^[ \t]*#")
  list(JOIN lines "\n" text)
  foreach(name IN LISTS names)
    execute_process(
      COMMAND "${FA_DEMANGLER}" "${name}"
      OUTPUT_VARIABLE declaration
      OUTPUT_STRIP_TRAILING_WHITESPACE
      COMMAND_ERROR_IS_FATAL ANY
    )
    string(REGEX REPLACE "^void |\\([^()]*\\)$" "" kernel "${declaration}")
    string(APPEND text "\nauto use${name} = &${kernel};")
  endforeach()
  file(CONFIGURE OUTPUT "${unit}" CONTENT "@text@\n" @ONLY)
endfunction()
