// PyTorch's random generator, from which dropout reserves its numbers.
#pragma once

#include <mutex>
#include <tuple>

#include "../common/philox_state.h"
#include "tensor.h"

namespace fa {

// How each PyTorch from 2.1 to 2.16 lays out a generator, after its reference counts.
struct GeneratorFields {
    std::mutex mutex;
    int8_t device_type;

    // The counts took 16 bytes at first, and then 8. In the earlier layout, the later one's
    // `device_type` is a part of the mutex that stays zero.
    static GeneratorFields& of(void* generator) {
        constexpr int8_t kCuda = 1;
        for (const size_t counts : {8, 16}) {
            char* const start = static_cast<char*>(generator) + sizeof(void*) + counts;
            auto& fields = *reinterpret_cast<GeneratorFields*>(start);
            if (fields.device_type == kCuda) return fields;
        }
        throw Error(
            "this PyTorch's generator is of an unknown form: for dropout, run "
            "`fa-cache install --binding native`");
    }
};

// Room for a PhiloxCudaState of any of those releases. Before 2.10 it had a 32-bit offset.
struct AnyPhiloxState {
    unsigned char bytes[sizeof(PhiloxState)];

    ~AnyPhiloxState() {}  // so that a function returns it in place, with no copy
};

inline PhiloxState reserve_in_cxx(void* method, void* generator, uint64_t count) {
    constexpr unsigned char kUnwritten = 0xff;
    constexpr size_t kOffset = offsetof(PhiloxState, offset_in_graph);
    alignas(PhiloxState) unsigned char bytes[sizeof(AnyPhiloxState)];
    std::memset(bytes, kUnwritten, sizeof bytes);
    asm volatile("" : : "r"(bytes) : "memory");  // or the compiler may drop that memset
    try {
        const std::lock_guard lock(GeneratorFields::of(generator).mutex);
        const auto reserve = reinterpret_cast<AnyPhiloxState (*)(void*, uint64_t)>(method);
        new (bytes) AnyPhiloxState(reserve(generator, count));
    } catch (const std::exception&) {
        throw;
    } catch (...) {  // if our C++ library is libc++, it cannot read PyTorch's errors
        throw Error(
            "PyTorch's generator gave no random numbers for dropout: if a CUDA graph is being "
            "captured, register the generator with it first");
    }
    const bool is_short = bytes[offsetof(PhiloxState, captured)] == kUnwritten;
    const size_t offset_ends = kOffset + (is_short ? sizeof(uint32_t) : sizeof(uint64_t));
    PhiloxState state;
    std::memcpy(static_cast<void*>(&state), bytes, offset_ends);
    state.captured = bytes[offset_ends];
    return state;
}

}  // namespace fa

namespace at {

using PhiloxCudaState = fa::PhiloxState;

class CUDAGeneratorImpl {
  public:
    explicit CUDAGeneratorImpl(fa::Object described) : described_(std::move(described)) {}

    PhiloxCudaState philox_cuda_state(uint64_t count) const {
        if (void* const method = described_.item(1).as_address()) {
            return fa::reserve_in_cxx(method, described_.item(2).as_address(), count);
        }
        const auto fields =
            IntArrayRef::of(FA_PYTORCH(philox_state)(described_.item(0), fa::Object::of(count)));
        return {{uint64_t(fields[0])}, {uint64_t(fields[1])}, uint64_t(fields[2]), fields[3] != 0};
    }

    // Upstream locks this one, which no other call has. The real one is locked as it is used.
    std::mutex mutex_;

  private:
    fa::Object described_;  // by `describe_generator` in pytorch.py
};

class Generator {
  public:
    explicit Generator(fa::Object described)
        : impl_(std::make_shared<CUDAGeneratorImpl>(std::move(described))) {}

    std::mutex& mutex() const { return impl_->mutex_; }

    template <class Impl>
    std::shared_ptr<Impl> get() const {
        return impl_;
    }

  private:
    std::shared_ptr<CUDAGeneratorImpl> impl_;
};

template <class Impl>
std::shared_ptr<Impl> get_generator_or_default(const std::optional<Generator>& given,
                                               const Generator& otherwise) {
    return given.value_or(otherwise).get<Impl>();
}

namespace cuda::detail {

inline Generator getDefaultCUDAGenerator() {
    return Generator(FA_PYTORCH(default_generator)(fa::Object::of(fa::Call::current().device())));
}

}  // namespace cuda::detail

namespace cuda::philox {

// Upstream's host code calls this only for a backward call with dropout and no `rng_state`, and
// then writes the result through that null pointer.
inline std::tuple<uint64_t, uint64_t> unpack(PhiloxCudaState) {
    throw fa::Error("backward with dropout needs the rng_state that forward returned");
}

}  // namespace cuda::philox
}  // namespace at
