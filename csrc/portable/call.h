// The state of one call from Python, and the way to pytorch.py.
#pragma once

#include <cstring>
#include <vector>

#include "layout.h"

// What pytorch.py defines under `name`. Each place looks it up once.
#define FA_PYTORCH(name)                                                  \
    ([]() -> const ::fa::python::Object& {                                \
        static const auto* const found = ::fa::look_up_in_pytorch(#name); \
        return *found;                                                    \
    }())

namespace fa {

inline PyObject* pytorch_globals = nullptr;

// Never deleted, since Python is gone by the time that a library's destructors run.
inline const Object* look_up_in_pytorch(const char* name) {
    return new Object(Object::borrow(PyDict_GetItemString(pytorch_globals, name)));
}

// Runs `undo` where no exception may be thrown. Like PyTorch's guards, it goes on if that fails.
template <class Undo>
void in_destructor(Undo undo) {
    try {
        undo();
    } catch (const python::Raised&) {
    }
}

class Call {
  public:
    Call() : outer_(std::exchange(current_, this)) { tensors.reserve(16); }

    ~Call() {
        current_ = outer_;
        if (enable_overrides_.get()) in_destructor(enable_overrides_);
    }

    static Call& current() {
        if (!current_) throw Error("PyTorch was used outside a call from Python");
        return *current_;
    }

    // Sees to it that no `__torch_function__` of an argument or of a mode is asked, as in C++.
    void ignore_overrides_of(const Object& tensor) {
        const bool is_plain = tensor.get()->type == FA_PYTORCH(Tensor).get();
        if ((std::exchange(has_checked_modes_, true) && is_plain) || enable_overrides_.get())
            return;
        if (FA_PYTORCH(has_overrides)(tensor).is_true()) {
            enable_overrides_ = FA_PYTORCH(disable_overrides)();
        }
    }

    // PyTorch's current GPU.
    int device() const {
        return guarded_device >= 0 ? guarded_device : FA_PYTORCH(current_device)().as_integer();
    }

    // For checks.h: a tensor whose address upstream has asked for.
    struct Tensor {
        void* data;
        int gpu;  // -1 if it is on none
        Layout layout;
    };

    std::vector<Tensor> tensors;
    int guarded_device = -1;  // that of the innermost CUDAGuard

  private:
    static inline thread_local Call* current_ = nullptr;

    Call* const outer_;
    bool has_checked_modes_ = false;
    Object enable_overrides_;
};

}  // namespace fa
