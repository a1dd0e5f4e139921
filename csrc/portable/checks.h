// Refuses the arguments that upstream lets through, and on which a kernel would fault. CUDA would
// then fail for the rest of the process.
#pragma once

#include <initializer_list>

#include "device.h"

namespace fa {

// Whether the tensor at `pointer` passes `test`. Views may start at one place, and then any will
// do.
template <class Test>
bool passes(const void* pointer, Test test) {
    bool is_known = false;
    for (const Call::Tensor& tensor : Call::current().tensors) {
        if (tensor.data != pointer) continue;
        if (test(tensor.layout)) return true;
        is_known = true;
    }
    return !is_known;
}

// Whether kernels on the current GPU can read there, as in pinned memory or on a peer.
inline bool is_in_reach(void* pointer) {
    constexpr int kDevicePointer = 3;
    using GetAttribute = int (*)(void**, int, void*);
    void* on_device;
    driver::require_context();
    const auto get = reinterpret_cast<GetAttribute>(driver::find("cuPointerGetAttribute"));
    return get(&on_device, kDevicePointer, pointer) == 0;
}

template <class Params>
void check_devices(const Params& params) {
    const Call& call = Call::current();
    for (const Call::Tensor& tensor : call.tensors) {
        if (!tensor.data || tensor.gpu == call.device()) continue;
        void* words[sizeof params / sizeof(void*)];
        std::memcpy(words, &params, sizeof words);
        TORCH_CHECK(!std::count(words, std::end(words), tensor.data) || is_in_reach(tensor.data),
                    "all tensors must be on the same CUDA device as q");
    }
}

// The kernels move rows of 16-bit numbers 16 bytes at a time.
inline void check_aligned(std::initializer_list<const void*> pointers) {
    const auto has_aligned_strides = [](const Layout& layout) {
        for (size_t dim = 0; dim + 1 < layout.sizes.size(); ++dim) {
            if (layout.sizes[dim] > 1 && layout.strides[dim] % 8 != 0) return false;
        }
        return true;
    };
    for (const void* pointer : pointers) {
        TORCH_CHECK(
            !pointer || (uintptr_t(pointer) % 16 == 0 && passes(pointer, has_aligned_strides)),
            "each head of a tensor must start at a multiple of 16 bytes");
    }
}

inline bool holds(const void* pointer, int64_t count) {
    return pointer &&
           passes(pointer, [&](const Layout& layout) { return layout.count() >= count; });
}

template <class Params>
void check_backward(const Params& params) {
    check_aligned({params.do_ptr, params.dq_ptr, params.dk_ptr, params.dv_ptr});
    // With variable lengths, it may have a number for each row of q and no more.
    const int64_t padded = int64_t(params.b) * params.h * params.seqlen_q;
    const auto has_its_lse = [&](const Layout& q) {
        return holds(params.softmax_lse_ptr, std::min(q.count() / std::max(params.d, 1), padded));
    };
    TORCH_CHECK(!params.q_ptr || passes(params.q_ptr, has_its_lse),
                "softmax_lse must be as forward returned it");
    TORCH_CHECK(params.p_dropout >= 1 || holds(params.rng_state, 2),
                "backward with dropout needs the rng_state that forward returned");
}

template <class Params>
void check_cache(const Params& params) {
    check_aligned({params.knew_ptr, params.vnew_ptr});
    const auto has_the_batch = [&](const Layout& k) {
        return k.sizes.size() != 4 || k.sizes[0] >= params.b;
    };
    TORCH_CHECK(!params.block_table || params.page_block_size > 0,
                "Paged KV cache block size must be positive");
    TORCH_CHECK(params.block_table || params.cache_batch_idx || passes(params.k_ptr, has_the_batch),
                "the KV cache must have at least q's batch size");
}

template <bool kIsBackward, class Params>
void check_launch(const Params& params) {
    check_devices(params);
    check_aligned({params.q_ptr, params.k_ptr, params.v_ptr, params.o_ptr});
    if constexpr (kIsBackward) {
        check_backward(params);
    } else {
        check_cache(params);
    }
}

}  // namespace fa
