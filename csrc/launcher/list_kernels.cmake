# Lists the kernels that the host code in OBJECTS can launch. It writes kernel_names.cpp, the
# launcher's table, and kernels.txt, which an import is checked against.
cmake_minimum_required(VERSION 3.25)

# Not every compiler brings an nm. A symbol is a string of its own, or ends its section's name.
set(listing "")
foreach(object IN LISTS OBJECTS)
  file(STRINGS "${object}" strings REGEX "_Z")
  string(APPEND listing ";${strings}")
endforeach()
string(REGEX REPLACE "[;.$]" " " listing "${listing}")

set(tag B9fa_kernel) # see prelude.h
set(letters "[A-Za-z0-9_]*")
string(REGEX MATCHALL " _Z[N0-9]${letters}${tag}${letters}" symbols "${listing}")
# GCC leaves the tag off a template that is in no namespace, as the kernels were before 2.7.4. Of
# those that return nothing, the host's own take upstream's struct by reference.
string(REGEX MATCHALL " _Z[0-9]${letters}Ev${letters}" untagged "${listing}")
list(FILTER untagged EXCLUDE REGEX "Ev$|RK?16Flash_.wd_params")
list(APPEND symbols ${untagged})
list(TRANSFORM symbols STRIP)
list(REMOVE_DUPLICATES symbols)
list(SORT symbols)
list(LENGTH symbols count)
if(count EQUAL 0)
  message(FATAL_ERROR "no kernel was found in the launch templates")
endif()

list(TRANSFORM symbols REPLACE ".+" "extern \"C\" void \\0()" OUTPUT_VARIABLE declarations)
list(TRANSFORM symbols REPLACE ".+" "{\\0, \"\\0\"}" OUTPUT_VARIABLE entries)
list(TRANSFORM entries REPLACE "(\".*)${tag}" "\\1")
list(JOIN declarations ";\n" declarations)
list(JOIN entries ",\n" entries)
file(
  WRITE kernel_names.cpp
  "#include \"launch.h\"\n${declarations};\n"
  "const fa::KernelName fa::kKernelNames[] = {\n${entries}};\n"
  "const size_t fa::kKernelCount = ${count};\n"
)

string(REGEX MATCH "params_sizesIL.([0-9]+)EL.([0-9]+)E" found "${listing}")
set(sizes "${CMAKE_MATCH_1} ${CMAKE_MATCH_2}")
list(JOIN symbols "\n" names)
string(REPLACE ${tag} "" names "${names}")
file(WRITE kernels.txt "${sizes}\n${names}\n")
