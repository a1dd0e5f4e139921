// The few operations on a Python tensor that every call needs.
//
// Each tries PyTorch's own function first, which is several times as quick as its Python wrapper.
// Where that is absent, as in 2.1, or where it fails, Python gives the answer or the error.
#pragma once

#include <array>
#include <memory>

#include "call.h"

namespace at {

struct Device {
    bool has_cuda = false;
    int gpu = -1;  // -1 is the current one

    bool is_current_gpu() const {
        return has_cuda && (gpu < 0 || gpu == fa::Call::current().device());
    }
};

}  // namespace at

namespace fa {

class Handle {
  public:
    explicit Handle(const Object& tensor) : tensor_(tensor) {}
    Handle(const Handle&) = default;
    Handle& operator=(const Handle&) = default;

    ~Handle() {
        if (!Py_IsInitialized()) tensor_.release();  // a fork's static tensor outlives Python
    }

    const Object& tensor() const { return tensor_; }

    Layout layout() const {
        int64_t dim, *sizes, *strides;
        if (ask(kDim, &dim) && ask(kSizes, &sizes) && ask(kStrides, &strides)) {
            return {{sizes, size_t(dim)}, {strides, size_t(dim)}};
        }
        return {at::IntArrayRef::of(FA_PYTORCH(size)(tensor_)),
                at::IntArrayRef::of(FA_PYTORCH(stride)(tensor_))};
    }

    // Its `torch.dtype`. Those never die, so this is no new reference.
    PyObject* dtype() const {
        static PyObject* by_number[256];
        int32_t number;
        PyObject* unlisted = nullptr;
        PyObject*& known = ask(kDtype, &number) ? by_number[uint8_t(number)] : unlisted;
        return known ? known : known = FA_PYTORCH(dtype_of)(tensor_).get();
    }

    at::Device device() const {
        constexpr int32_t kCuda = 1;
        int32_t type, index;
        if (ask(kDeviceType, &type) && ask(kDeviceIndex, &index)) return {type == kCuda, index};
        return {FA_PYTORCH(is_cuda)(tensor_).is_true(),
                static_cast<int>(FA_PYTORCH(get_device)(tensor_).as_integer())};
    }

    void* data() const {
        void* address;
        return ask(kDataPtr, &address) ? address : FA_PYTORCH(data_ptr)(tensor_).as_address();
    }

    void zero() const {
        if (!ask(kZero)) FA_PYTORCH(zero)(tensor_);
    }

    // Sums its data, laid out as `layout`, unknown to autograd. False if Python must do that.
    bool sum_into(const Handle& out, const Layout& layout, const at::IntArrayRef& dims) const {
        struct OptionalArrayRef {
            const int64_t* values;
            size_t size;
            bool has_value;
        };
        using Sum = void (*)(void*, OptionalArrayRef, bool, std::optional<int8_t>, void*);
        const auto sum = reinterpret_cast<Sum>(table()[kSum]);
        const auto& [sizes, strides] = layout;
        void* view;
        if (!sum ||
            !ask(kView, int64_t(sizes.size()), sizes.begin(), strides.begin(), int64_t(0), &view)) {
            return false;
        }
        const std::shared_ptr<void> owner(view,
                                          reinterpret_cast<int32_t (*)(void*)>(table()[kDelete]));
        try {
            return sum(view, {dims.begin(), dims.size(), true}, false, {}, out.in_cxx()), true;
        } catch (...) {  // which alone catches PyTorch's errors if our C++ library is libc++
            return false;
        }
    }

  private:
    // The rows of `SHORTCUTS` in pytorch.py.
    enum Row {
        kOffset,
        kDim,
        kSizes,
        kStrides,
        kDtype,
        kDeviceType,
        kDeviceIndex,
        kDataPtr,
        kZero,
        kView,
        kDelete,
        kSum
    };

    static const std::array<int64_t, kSum + 1>& table() {
        static const auto read = [] {
            std::array<int64_t, kSum + 1> rows;
            for (size_t row = 0; row < rows.size(); ++row) {
                rows[row] = FA_PYTORCH(SHORTCUTS).item(row).as_integer();
            }
            return rows;
        }();
        return read;
    }

    // The address of the `at::Tensor` inside the Python object.
    void* in_cxx() const { return reinterpret_cast<char*>(tensor_.get()) + table()[kOffset]; }

    // Calls a function of the stable C API, and says whether that worked.
    template <class... Arguments>
    bool ask(Row row, Arguments... arguments) const {
        const auto function = reinterpret_cast<int32_t (*)(void*, Arguments...)>(table()[row]);
        return function && function(in_cxx(), arguments...) == 0;
    }

    Object tensor_;
};

}  // namespace fa
