// A tensor's sizes and strides, and those that PyTorch would give its views and copies.
#pragma once

#include <algorithm>
#include <optional>

#include "python.h"

namespace at {

// Sizes or strides. Unlike PyTorch's, it has its own copy of them, and checks each index.
class IntArrayRef {
  public:
    IntArrayRef() = default;
    IntArrayRef(const int64_t* values, size_t count) {
        while (size_ < count) push(values[size_]);
    }
    IntArrayRef(std::initializer_list<int64_t> values)
        : IntArrayRef(values.begin(), values.size()) {}
    template <size_t kCount>
    IntArrayRef(const int64_t (&values)[kCount]) : IntArrayRef(values, kCount) {}

    static IntArrayRef of(const fa::Object& tuple) {
        IntArrayRef read;
        const size_t count = fa::python::checked(PyTuple_Size(tuple.get()));
        while (read.size_ < count) read.push(tuple.item(read.size_).as_integer());
        return read;
    }

    size_t size() const { return size_; }
    const int64_t* begin() const { return values_; }
    const int64_t* end() const { return values_ + size_; }

    int64_t operator[](size_t index) const {
        if (index < size_) return values_[index];
        throw fa::Error("a tensor has too few dimensions: " + std::to_string(size_),
                        PyExc_IndexError);
    }

    bool operator==(const IntArrayRef& other) const {
        return std::equal(begin(), end(), other.begin(), other.end());
    }

    void set(size_t index, int64_t value) { values_[index] = value; }

    // A model asks for the same few again and again, so the latest tuples are kept.
    fa::Object object() const {
        static auto* const kept = new std::pair<IntArrayRef, fa::Object>[256];
        uint64_t hash = size_;
        for (const int64_t value : *this) hash = (hash + value) * 0x9e3779b97f4a7c15;
        auto& slot = kept[hash >> 56];
        if (slot.second.get() && slot.first == *this) return slot.second;
        auto made =
            fa::python::tuple(size_, [this](size_t at) { return fa::Object::of(values_[at]); });
        return (slot = {*this, std::move(made)}).second;
    }

  private:
    void push(int64_t value) {
        if (size_ == std::size(values_)) throw fa::Error("a tensor has too many dimensions");
        values_[size_++] = value;
    }

    int64_t values_[8]{};
    size_t size_ = 0;
};

}  // namespace at

namespace fa {

struct Layout {
    at::IntArrayRef sizes, strides;

    static Layout contiguous(const at::IntArrayRef& sizes) {
        Layout layout{sizes, sizes};
        uint64_t stride = 1;
        for (size_t dim = sizes.size(); dim-- > 0; stride *= std::max<int64_t>(sizes[dim], 1)) {
            layout.strides.set(dim, stride);
        }
        return layout;
    }

    int64_t count() const {
        uint64_t product = 1;
        for (const int64_t size : sizes) product *= size;
        return product;
    }

    // The index of `dim`, which counts from the end if it is negative.
    size_t wrap(int64_t dim) const { return dim < 0 ? dim + sizes.size() : dim; }

    Layout transposed(int64_t one, int64_t other) const {
        Layout result = *this;
        for (at::IntArrayRef* values : {&result.sizes, &result.strides}) {
            const int64_t first = (*values)[wrap(one)], second = (*values)[wrap(other)];
            values->set(wrap(one), second), values->set(wrap(other), first);
        }
        return result;
    }

    // That of `view(wanted)`. There is none where `reshape` would copy, or needs PyTorch's rules.
    std::optional<Layout> viewed_as(const at::IntArrayRef& wanted) const {
        Layout view{wanted, wanted};
        const bool are_positive =
            std::all_of(wanted.begin(), wanted.end(), [](auto n) { return n > 0; });
        if (!are_positive || view.count() != count() || !sizes.size()) return std::nullopt;
        // From the end, each run of dims that is contiguous in memory must be a run of the view's.
        size_t unplaced = wanted.size();
        for (size_t end = sizes.size(); end > 0;) {
            const int64_t step = strides[end - 1];
            int64_t run = sizes[--end], placed = 1;
            while (end > 0 && (sizes[end - 1] == 1 || strides[end - 1] == run * step)) {
                run *= sizes[--end];
            }
            while (unplaced > 0 && (placed < run || wanted[unplaced - 1] == 1)) {
                view.strides.set(--unplaced, placed * step);
                placed *= wanted[unplaced];
            }
            if (placed != run) return std::nullopt;
        }
        return view;
    }

    // That of `empty_like`, in the usual cases: a dense tensor, or a slice of a contiguous one.
    std::optional<Layout> for_a_copy() const {
        if (count() == 0) return std::nullopt;
        bool is_dense = true, is_in_order = true;
        for (size_t dim = 0; dim < sizes.size(); ++dim) {
            int64_t within = 1;  // the elements of the dims that lie inside this one
            for (size_t other = 0; other < sizes.size(); ++other) {
                const bool is_tied = strides[other] == strides[dim] && other > dim;
                if (strides[other] < strides[dim] || is_tied) within *= sizes[other];
                if (other > dim &&
                    (strides[other] > strides[dim] || (is_tied && sizes[other] > 1))) {
                    is_in_order = false;
                }
            }
            is_dense &= sizes[dim] == 1 || strides[dim] == within;
            is_in_order &= strides[dim] > 0;
        }
        if (is_dense) return *this;
        return is_in_order ? std::optional(contiguous(sizes)) : std::nullopt;
    }
};

}  // namespace fa
