// The part of ATen that upstream's flash_api.cpp uses, over Python's tensors.
//
// Anything else must fail to compile, since the source then gets the native binding.
#pragma once

#include <memory>
#include <type_traits>

#include "handle.h"

namespace at {

// A `torch.dtype`. A constant looks its own up when it is used.
class ScalarType {
  public:
    constexpr explicit ScalarType(const fa::Object& (*constant)()) : constant_(constant) {}
    explicit ScalarType(PyObject* dtype) : dtype_(dtype) {}

    PyObject* get() const { return constant_ ? constant_().get() : dtype_; }
    bool operator==(ScalarType other) const { return get() == other.get(); }
    bool operator!=(ScalarType other) const { return get() != other.get(); }

  private:
    const fa::Object& (*constant_)() = nullptr;
    PyObject* dtype_ = nullptr;
};

#define FA_DTYPE(name) ScalarType([]() -> const fa::Object& { return FA_PYTORCH(name); })
inline constexpr auto kFloat16 = FA_DTYPE(float16), kBFloat16 = FA_DTYPE(bfloat16);
inline constexpr auto kFloat32 = FA_DTYPE(float32), kFloat = kFloat32;
inline constexpr auto kInt32 = FA_DTYPE(int32), kInt64 = FA_DTYPE(int64);
#undef FA_DTYPE

inline constexpr Device kCUDA{true};

class TensorOptions {
  public:
    TensorOptions dtype(ScalarType type) const { return {type, device_}; }
    TensorOptions device(Device device) const { return {dtype_, device}; }
    TensorOptions() = default;

  private:
    friend class Tensor;
    TensorOptions(std::optional<ScalarType> type, Device device) : dtype_(type), device_(device) {}

    std::optional<ScalarType> dtype_;
    Device device_;
};

namespace indexing {

inline constexpr std::nullopt_t None = std::nullopt;

// `:stop`
struct Slice {
    int64_t stop;

    Slice(std::nullopt_t, int64_t stop) : stop(stop) {}
};

// `{"...", Slice(None, stop)}`, which is the only index that upstream has.
struct FirstColumns {
    int64_t count;

    FirstColumns(const char (&dots)[4], Slice slice) : count(slice.stop) {
        if (std::strcmp(dots, "...") != 0) throw fa::Error("an index can only be \"...\"");
    }
};

}  // namespace indexing

// A Python tensor, or a view of one. Each property is read once, when it is first needed, and a
// view is made in Python only if Python needs it.
class Tensor {
  public:
    Tensor() = default;

    static Tensor of(const fa::Object& object) { return Tensor(State{fa::Handle(object)}); }

    static Tensor empty(const fa::Layout& layout, const TensorOptions& options) {
        const auto& [sizes, strides] = layout;
        const auto& [dtype, device] = options;
        const bool is_valid =
            std::all_of(sizes.begin(), sizes.end(), [](auto n) { return n >= 0; });
        if (!is_valid || !dtype || !device.is_current_gpu()) return empty_anywhere(layout, options);
        const auto made =
            FA_PYTORCH(empty_on_current_gpu)(sizes.object(), strides.object(), *dtype);
        const Device current{true, fa::Call::current().device()};
        return Tensor(State{fa::Handle(made), layout, dtype, current, /*is_new=*/true});
    }

    bool defined() const { return state_ != nullptr; }

    const fa::Object& object() const { return handle().tensor(); }

    const fa::Handle& handle() const {
        State& known = state();
        if (known.is_view) {
            const auto& view = known.is_new ? FA_PYTORCH(view_of_new) : FA_PYTORCH(as_strided);
            known.base =
                fa::Handle(view(known.base.tensor(), sizes().object(), strides().object()));
            known.is_view = false;
        }
        return known.base;
    }

    const fa::Layout& layout() const {
        return once(state().layout, [&] { return state_->base.layout(); });
    }

    ScalarType dtype() const {
        return once(state().dtype, [&] { return ScalarType(state_->base.dtype()); });
    }

    Device device() const {
        return once(state().device, [&] { return state_->base.device(); });
    }

    void* data_ptr() const {
        return once(state().data, [&] {
            void* const data = state_->base.data();
            if (!data && numel()) throw fa::Error("a tensor has no data of its own");
            fa::Call::current().tensors.push_back({data, is_cuda() ? get_device() : -1, layout()});
            return data;
        });
    }

    template <class Element, class = std::enable_if_t<std::is_same_v<Element, int>>>
    int* data_ptr() const {
        if (dtype() != kInt32) throw fa::Error("expected scalar type Int");
        return static_cast<int*>(data_ptr());
    }

    IntArrayRef sizes() const { return layout().sizes; }
    IntArrayRef strides() const { return layout().strides; }
    int64_t dim() const { return layout().sizes.size(); }
    int64_t size(int64_t dim) const { return layout().sizes[layout().wrap(dim)]; }
    int64_t stride(int64_t dim) const { return layout().strides[layout().wrap(dim)]; }
    int64_t numel() const { return layout().count(); }
    ScalarType scalar_type() const { return dtype(); }
    bool is_cuda() const { return device().has_cuda; }
    int get_device() const { return device().gpu; }
    TensorOptions options() const { return {dtype(), device()}; }

    bool is_contiguous() const {
        return strides() == fa::Layout::contiguous(sizes()).strides ||
               FA_PYTORCH(is_contiguous)(object()).is_true();
    }

    Tensor reshape(const IntArrayRef& sizes) const {
        if (const auto viewed = layout().viewed_as(sizes)) return view(*viewed);
        return of(FA_PYTORCH(reshape)(object(), sizes.object()));
    }

    Tensor transpose(int64_t one, int64_t other) const {
        return view(layout().transposed(one, other));
    }

    Tensor index(indexing::FirstColumns columns) const {
        return of(FA_PYTORCH(first_columns)(object(), fa::Object::of(columns.count)));
    }

    Tensor max() const { return of(FA_PYTORCH(maximum)(object())); }

    template <class Element, class = std::enable_if_t<std::is_same_v<Element, int>>>
    int item() const {
        const int64_t value = FA_PYTORCH(item)(object()).as_integer();
        if (value != static_cast<int>(value)) throw fa::Error("a value is too large for an int");
        return value;
    }

    const Tensor& zero_() const { return handle().zero(), *this; }
    const Tensor& copy_(const Tensor& from) const {
        return FA_PYTORCH(copy)(object(), from.object()), *this;
    }

    template <class Number, class = std::enable_if_t<std::is_floating_point_v<Number>>>
    const Tensor& fill_(Number value) const {
        return FA_PYTORCH(fill)(object(), fa::Object::own(PyFloat_FromDouble(value))), *this;
    }

    friend Tensor& sum_out(Tensor& out, const Tensor& tensor, const IntArrayRef& dims) {
        const State& known = tensor.state();
        if (!known.is_new || !known.base.sum_into(out.handle(), tensor.layout(), dims)) {
            FA_PYTORCH(sum_into)(out.object(), tensor.object(), dims.object());
        }
        out.state() = State{out.handle()};  // it may have been resized
        return out;
    }

  private:
    struct State {
        fa::Handle base;
        std::optional<fa::Layout> layout;
        std::optional<ScalarType> dtype;
        std::optional<Device> device;
        bool is_new = false;   // this call has allocated `base`
        bool is_view = false;  // `layout` is not that of `base`
        std::optional<void*> data;
    };

    explicit Tensor(State state) : state_(std::make_shared<State>(std::move(state))) {}

    template <class Value, class Read>
    static const Value& once(std::optional<Value>& known, Read read) {
        return known ? *known : known.emplace(read());
    }

    static Tensor empty_anywhere(const fa::Layout& layout, const TensorOptions& options) {
        const auto& [dtype, device] = options;
        const std::string gpu = device.gpu < 0 ? "cuda" : "cuda:" + std::to_string(device.gpu);
        return of(FA_PYTORCH(empty)(layout.sizes.object(), layout.strides.object(),
                                    dtype ? fa::Object::borrow(dtype->get()) : fa::Object::none(),
                                    fa::Object::name(device.has_cuda ? gpu.c_str() : "cpu")));
    }

    State& state() const {
        if (!state_) throw fa::Error("a tensor is undefined");
        return *state_;
    }

    Tensor view(const fa::Layout& layout) const {
        State viewed = state();
        viewed.layout = layout, viewed.is_view = true;
        return Tensor(std::move(viewed));
    }

    std::shared_ptr<State> state_;
};

inline Tensor empty(const IntArrayRef& sizes, const TensorOptions& options) {
    return Tensor::empty(fa::Layout::contiguous(sizes), options);
}

inline Tensor zeros(const IntArrayRef& sizes, const TensorOptions& options) {
    return empty(sizes, options).zero_();
}

inline Tensor empty_like(const Tensor& other) {
    const auto layout = other.layout().for_a_copy();
    if (layout && other.is_cuda()) return Tensor::empty(*layout, other.options());
    return Tensor::of(FA_PYTORCH(empty_like)(other.object()));
}

inline Tensor reshape(const Tensor& tensor, const IntArrayRef& sizes) {
    return tensor.reshape(sizes);
}

Tensor& sum_out(Tensor& out, const Tensor& tensor, const IntArrayRef& dims);

}  // namespace at

namespace c10 {
using at::TensorOptions;
using std::optional;
}  // namespace c10

namespace torch {

using namespace at;

namespace nn::functional {

struct PadFuncOptions {
    IntArrayRef widths;

    explicit PadFuncOptions(std::initializer_list<int64_t> widths) : widths(widths) {}
};

inline Tensor pad(const Tensor& tensor, const PadFuncOptions& options) {
    return Tensor::of(FA_PYTORCH(pad)(tensor.object(), options.widths.object()));
}

}  // namespace nn::functional
}  // namespace torch

namespace fa {

inline std::string as_text(const std::string& text) { return text; }

template <class Number, class = std::enable_if_t<std::is_integral_v<Number> && sizeof(Number) != 1>>
std::string as_text(Number number) {
    return std::to_string(number);
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_check(const char* condition, Parts... parts) {
    if (!sizeof...(parts)) throw Error("Expected " + as_text(condition) + " to be true");
    throw Error((std::string() + ... + as_text(parts)));
}

}  // namespace fa

#define TORCH_CHECK(condition, ...)                  \
    if (!(condition)) {                              \
        ::fa::fail_check(#condition, ##__VA_ARGS__); \
    }
