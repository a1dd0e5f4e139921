// The C boundary: structs of any release's size come in, and no exception goes out.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <exception>

#include "calls.h"
#include "checks.h"
#include "failure.h"

namespace {

thread_local char last_error[8192];

fa_status fail(fa_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
}

template <class Work>
fa_status guarded(Work work) noexcept {
    try {
        work();
    } catch (const fa::Failure& failure) {
        return fail(failure.status, failure.message.c_str());
    } catch (const std::exception& error) {
        return fail(FA_INTERNAL_ERROR, error.what());
    } catch (...) {
        return fail(FA_INTERNAL_ERROR, "unknown exception");
    }
    last_error[0] = '\0';
    return FA_OK;
}

// The end of each struct as first released. An older program's struct is never shorter.
constexpr size_t first_size(const fa_attention*) { return offsetof(fa_attention, total_k) + 4; }
constexpr size_t first_size(const fa_gradients*) {
    return offsetof(fa_gradients, deterministic) + 4;
}
constexpr size_t first_size(const fa_kv_cache*) {
    return offsetof(fa_kv_cache, v_new) + sizeof(fa_tensor);
}

// Fields that the caller's header lacks read as zero. Fields that ours lacks must be zero, or we
// would ignore something that was asked for.
template <class Struct>
Struct current(const Struct* given) {
    fa::require(given, "a struct argument is null");
    fa::require(given->struct_size >= first_size(given) && given->struct_size <= 4096,
                "set each struct's struct_size to its sizeof");
    const size_t known = std::min(given->struct_size, sizeof(Struct));
    const char* bytes = reinterpret_cast<const char*>(given);
    fa::require(std::all_of(bytes + known, bytes + given->struct_size, [](char c) { return !c; }),
                "the call sets a field that is newer than this libfa_kernels: upgrade it");
    Struct copy{};
    std::memcpy(&copy, given, known);
    return copy;
}

fa_attention checked(const fa_attention* call) { return fa::normalised(current(call)); }

size_t& result(size_t* bytes) {
    fa::require(bytes, "bytes is null");
    return *bytes;
}

}  // namespace

const char* fa_last_error() { return last_error; }

fa_status fa_forward_workspace(const fa_attention* call, size_t* bytes) {
    return guarded([&] { result(bytes) = fa::forward_workspace(checked(call), nullptr); });
}

fa_status fa_forward(const fa_attention* call, void* workspace, size_t bytes, void* stream) {
    return guarded([&] { fa::forward(checked(call), nullptr, workspace, bytes, stream); });
}

fa_status fa_backward_workspace(const fa_attention* call, const fa_gradients* gradients,
                                size_t* bytes) {
    return guarded(
        [&] { result(bytes) = fa::backward_workspace(checked(call), current(gradients)); });
}

fa_status fa_backward(const fa_attention* call, const fa_gradients* gradients, void* workspace,
                      size_t bytes, void* stream) {
    return guarded(
        [&] { fa::backward(checked(call), current(gradients), workspace, bytes, stream); });
}

fa_status fa_decode_workspace(const fa_attention* call, const fa_kv_cache* cache, size_t* bytes) {
    return guarded([&] {
        const fa_kv_cache whole = current(cache);
        result(bytes) = fa::forward_workspace(checked(call), &whole);
    });
}

fa_status fa_decode(const fa_attention* call, const fa_kv_cache* cache, void* workspace,
                    size_t bytes, void* stream) {
    return guarded([&] {
        const fa_kv_cache whole = current(cache);
        fa::forward(checked(call), &whole, workspace, bytes, stream);
    });
}

fa_status fa_launch(fa_family family, void* params, size_t size, void* stream) {
    return guarded([&] { fa::launch_upstream_params(family, params, size, stream); });
}
