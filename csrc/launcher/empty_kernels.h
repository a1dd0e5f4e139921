// Replaces the headers that hold the kernels' bodies, which only nvcc can compile.
#pragma once

#include "kernel_traits.h"

// A source with no name for its namespace has only the bodies in one.
#ifdef FLASH_NAMESPACE
namespace FLASH_NAMESPACE {
#else
namespace flash {
#endif

using namespace cute;

// The launch templates call the other bodies only when they are compiled for a GPU.
template <class Traits, auto...>
void combine_attn_seqk_parallel(const Flash_fwd_params&) {}
template <auto, class Traits>
void compute_dot_do_o(const Flash_bwd_params&) {}
template <class Traits>
void clear_dKVaccum(const Flash_bwd_params&) {}
template <class Traits>
void convert_dQ(const Flash_bwd_params&, int) {}
template <class Traits>
void convert_dKV(const Flash_bwd_params&) {}

}  // namespace
