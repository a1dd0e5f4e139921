// The calls of the C API, once `call` is normalised. Each throws a Failure.
#pragma once

#include "fa_kernels.h"

namespace fa {

// `cache` is null for a plain forward call.
size_t forward_workspace(const fa_attention& call, const fa_kv_cache* cache);
void forward(const fa_attention& call, const fa_kv_cache* cache, void* memory, size_t bytes,
             void* stream);

size_t backward_workspace(const fa_attention& call, const fa_gradients& gradients);
void backward(const fa_attention& call, const fa_gradients& gradients, void* memory, size_t bytes,
              void* stream);

void launch_upstream_params(fa_family family, void* params, size_t size, void* stream);

}  // namespace fa
