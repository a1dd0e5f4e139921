# A script that each build starts with. It compares the record in <folder>, which watch.cmake wrote,
# with what is there now. On a change it configures the folder <build>, or with none, has Ninja do so.
cmake_minimum_required(VERSION 3.25...4.2)
include("${CMAKE_CURRENT_LIST_DIR}/watch.cmake")

function(expect_state path recorded)
  _fa_cache_path_state(state "${path}")
  if(NOT state STREQUAL recorded)
    set(has_changed TRUE PARENT_SCOPE)
  endif()
endfunction()

function(expect_success words)
  execute_process(COMMAND ${words} RESULT_VARIABLE status ERROR_QUIET TIMEOUT 3600)
  if(NOT status EQUAL 0)
    set(has_changed TRUE PARENT_SCOPE)
  endif()
endfunction()

set(has_changed FALSE)
include("${folder}/record.cmake" OPTIONAL RESULT_VARIABLE record)
# Ninja checks again after each configure, and gives up if that never ends.
set(changes_in_a_row 0)
if(EXISTS "${folder}/in-a-row")
  file(READ "${folder}/in-a-row" changes_in_a_row)
  file(REMOVE "${folder}/in-a-row")
endif()

if(record AND NOT has_changed AND EXISTS "${folder}/changed")
  return()
elseif(DEFINED build)
  execute_process(COMMAND "${CMAKE_COMMAND}" "${build}" COMMAND_ERROR_IS_FATAL ANY)
elseif(changes_in_a_row GREATER_EQUAL 5)
  message(
    "fa-cache: warning: a source keeps changing, so this build uses the last configure's result. "
    "If a log is written there, have git ignore it."
  )
else()
  math(EXPR changes_in_a_row "0${changes_in_a_row} + 1")
  file(WRITE "${folder}/in-a-row" ${changes_in_a_row})
  file(TOUCH "${folder}/changed")
endif()
