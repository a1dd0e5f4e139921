# Has Composable Kernel write the files of one piece into <folder>, with FA_PYTHON.
#
# A kernel's name spells its options, with an `n` before those that it lacks, and a filter has one
# pattern for each kernel of a launch. Like upstream, we use none with a softcap (`logits`).
function(fa_generate_kernels folder)
  set(bias "*")
  set(dropout "*")
  if("alibi" IN_LIST FA_DISABLED)
    set(bias nbias)
  endif()
  if("dropout" IN_LIST FA_DISABLED)
    set(dropout ndropout)
  endif()
  set(any "*_${FA_DTYPE}_*")
  set(filter_fwd "${any}_nlogits_${bias}_*mask_lse_${dropout}_*")
  set(filter_fwd_splitkv "${any}batch_*@${any}batch_*_nlogits_${bias}_*")
  set(filter_fwd_appendkv "${any}")
  set(filter_bwd "${any}@${any}@${any}_${bias}_ndbias_*mask_${dropout}_*")

  set(directions ${FA_FAMILY})
  if(FA_FAMILY STREQUAL "split")
    set(directions fwd_splitkv fwd_appendkv)
  endif()
  foreach(direction IN LISTS directions)
    execute_process(
      COMMAND
        "${CMAKE_COMMAND}" -E env --unset=CK_TILE_FMHA_FWD_CUSTOM_FACTORY "${FA_PYTHON}" -B
        "${FA_FMHA_DIR}/generate.py" --direction ${direction} --receipt 2 --optdim ${FA_HEAD_DIM}
        --filter "${filter_${direction}}" --output_dir "${folder}.draft"
      COMMAND_ERROR_IS_FATAL ANY
    )
    file(GLOB kernels "${folder}.draft/fmha_${direction}_d*.cpp")
    if(NOT kernels)
      message(
        FATAL_ERROR
        "unknown source layout: Composable Kernel has no ${direction} kernel for ${FA_PIECE}"
      )
    endif()
  endforeach()
  file(RENAME "${folder}.draft" "${folder}")
endfunction()
