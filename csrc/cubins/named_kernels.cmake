# Writes <unit>, which has the lines <includes> and then takes the address of each kernel in the
# mangled <names>. So nvcc compiles those, and no others.
function(fa_write_named_kernels unit includes names)
  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit)
  find_program(FA_DEMANGLER NAMES c++filt llvm-cxxfilt HINTS "${toolkit}" REQUIRED)
  list(JOIN includes "\n" text)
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
