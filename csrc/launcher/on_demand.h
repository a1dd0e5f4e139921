// Gets a kernel at its first call, from fa-cache. Nothing here takes a lock or writes a file.
#pragma once

#include <string>
#include <vector>

#include "fa_kernels.h"
#include "helper.h"

namespace fa {

// While one lives, its thread is running upstream's host code for this call.
struct CurrentCall {
    CurrentCall(fa_family family, void* params);
    ~CurrentCall();
    CurrentCall(const CurrentCall&) = delete;

    const fa_family family;
    void* const params;
};

// The piece and the features of the current call, as in `fwd-hdim64-fp16-sm80 (causal)`.
std::string describe_call();

// Loads a cubin that has the kernel `name`, which the current call needs, or throws a Failure.
void demand_kernel(const char* name);

// Not null while this thread runs a call only to learn its kernels. It must then queue no work,
// and add each kernel's name here.
std::vector<std::string>* rehearsal();

}  // namespace fa
