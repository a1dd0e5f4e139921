// The caller's scratch memory on the device.
#pragma once

#include "checks.h"
#include "failure.h"

namespace fa {

constexpr int64_t ceil_div(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }

// Hands out consecutive parts of a workspace. Without a base it only adds up their sizes.
class Workspace {
  public:
    explicit Workspace(void* base = nullptr) : base_(static_cast<char*>(base)) {}

    void* take(size_t bytes) {
        void* part = base_ ? base_ + used_ : nullptr;
        used_ += ceil_div(bytes, 256) * 256;
        return part;
    }

    size_t used() const { return used_; }

    // Throws unless the caller's `bytes` hold every part taken.
    void check(size_t bytes) const {
        require(aligned(base_), "the workspace must be aligned to 16 bytes");
        if (used_ > (base_ ? bytes : 0)) {
            throw Failure{FA_INVALID_ARGUMENT,
                          "this call needs a workspace of " + std::to_string(used_) + " bytes"};
        }
    }

  private:
    char* base_;
    size_t used_ = 0;
};

}  // namespace fa
