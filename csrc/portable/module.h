// PYBIND11_MODULE, for plain functions of tensors, generators and numbers.
#pragma once

#include <string_view>

#include "../loader/common/failure.h"
#include "generator.h"

namespace fa {

// Is thrown by `from_python`.
struct WrongType {
    const char* expected;
};

template <class Type>
struct As {};

inline at::Tensor from_python(const Object& given, As<at::Tensor>) {
    if (!PyType_IsSubtype(given.get()->type, FA_PYTORCH(Tensor).get())) throw WrongType{"a tensor"};
    Call::current().ignore_overrides_of(given);
    return at::Tensor::of(given);
}

inline at::Generator from_python(const Object& given, As<at::Generator>) {
    const bool is_one = PyType_IsSubtype(given.get()->type, FA_PYTORCH(Generator).get());
    return is_one ? at::Generator(FA_PYTORCH(describe_generator)(given))
                  : throw WrongType{"a generator"};
}

template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
Number from_python(const Object& given, As<Number>) {
    constexpr bool kIsBool = std::is_same_v<Number, bool>, kIsWhole = std::is_integral_v<Number>;
    try {
        if constexpr (kIsBool) {
            if (given.is_none() || PyNumber_Check(given.get())) return given.is_true();
        } else if constexpr (kIsWhole) {
            const int64_t value = Object::own(PyNumber_Index(given.get())).as_integer();
            const bool has_its_sign = value >= 0 || std::is_signed_v<Number>;
            if (has_its_sign && int64_t(static_cast<Number>(value)) == value) return value;
        } else {
            return given.as_float();
        }
    } catch (const python::Raised&) {
    }
    throw WrongType{kIsBool    ? "a bool"
                    : kIsWhole ? "an integer that is not too large"
                               : "a number"};
}

template <class Value>
std::optional<Value> from_python(const Object& given, As<std::optional<Value>>) {
    if (given.is_none()) return std::nullopt;
    return from_python(given, As<std::remove_const_t<Value>>());
}

inline Object to_python(const at::Tensor& tensor) {
    return tensor.defined() ? tensor.object() : Object::none();
}

inline Object to_python(const std::vector<at::Tensor>& tensors) {
    Object list = Object::own(PyList_New(tensors.size()));
    for (size_t at = 0; at < tensors.size(); ++at) {
        PyList_SetItem(list.get(), at, to_python(tensors[at]).release());
    }
    return list;
}

// Upstream divides by a number of heads before it checks any shape, which would end the process.
// It reads that number from the third dim, or for variable lengths also from the second.
inline void check_has_heads(const at::Tensor& tensor, bool is_varlen) {
    if (tensor.dtype() != at::kFloat16 && tensor.dtype() != at::kBFloat16) return;
    for (int dim = is_varlen ? 1 : 2; dim <= 2 && dim < tensor.dim(); ++dim) {
        TORCH_CHECK(tensor.size(dim) > 0, "number of heads must be positive");
    }
}

template <class Other>
void check_has_heads(const Other&, bool) {}

// Runs `work` for Python, and has Python raise what that throws.
template <class Work>
PyObject* raising(Work work) {
    try {
        return work().release();
    } catch (python::Raised& raised) {
        raised.restore();
    } catch (const Error& error) {
        PyErr_Format(error.type, "%s", error.what());
    } catch (const Failure& failure) {
        PyErr_Format(PyExc_RuntimeError, "%s", failure.message.c_str());
    } catch (const std::exception& error) {
        PyErr_Format(PyExc_RuntimeError, "%s", error.what());
    }
    return nullptr;
}

template <class Result, class... Parameters>
struct Function {
    PyMethodDef definition;
    Result (*function)(Parameters...);

    static PyObject* enter(PyObject* capsule, PyObject* const* arguments, std::ptrdiff_t count) {
        const auto& self = *static_cast<Function*>(PyCapsule_GetPointer(capsule, nullptr));
        return raising([&] {
            if (count != sizeof...(Parameters)) {
                self.refuse("it takes " + as_text(sizeof...(Parameters)) + ", not " +
                            as_text(count));
            }
            Call call;
            return self.run(arguments, std::index_sequence_for<Parameters...>());
        });
    }

    template <size_t... kAt>
    Object run([[maybe_unused]] PyObject* const* arguments, std::index_sequence<kAt...>) const {
        std::tuple<std::decay_t<Parameters>...> values{
            convert<std::decay_t<Parameters>>(arguments, kAt)...};
        if constexpr (std::is_void_v<Result>) {
            return std::apply(function, values), Object::none();
        } else {
            return to_python(std::apply(function, values));
        }
    }

    template <class Value>
    Value convert(PyObject* const* arguments, size_t at) const {
        try {
            Value value = from_python(Object::borrow(arguments[at]), As<Value>());
            check_has_heads(value, std::string_view(definition.name).substr(0, 6) == "varlen");
            return value;
        } catch (const WrongType& wrong) {
            refuse("argument " + as_text(at + 1) + " must be " + wrong.expected);
        }
    }

    [[noreturn]] void refuse(const std::string& why) const {
        throw Error(definition.name + ("(): incompatible function arguments: " + why),
                    PyExc_TypeError);
    }
};

class Module {
  public:
    // Runs `script`, which is pytorch.py, and has `fill` add the functions to a new module.
    static PyObject* create(const char* name, const char* script, void (*fill)(Module&)) {
        return raising([&] {
            constexpr int kStableAbi = 3, kStatements = 257;
            const auto code = Object::own(Py_CompileString(script, "<pytorch.py>", kStatements));
            pytorch_globals = Object::own(PyDict_New()).release();
            python::checked(
                PyDict_SetItemString(pytorch_globals, "__builtins__", PyEval_GetBuiltins()));
            Object::own(PyEval_EvalCode(code.get(), pytorch_globals, pytorch_globals));

            static PyModuleDef definition;
            definition.name = name;
            Module module;
            module.name_ = Object::name(name);
            module.object_ = Object::own(PyModule_Create2(&definition, kStableAbi));
            fill(module);
            if (module.doc_) module.set("__doc__", Object::name(module.doc_));
            return module.object_;
        });
    }

    const char*& doc() { return doc_; }

    template <class Result, class... Parameters>
    void def(const char* name, Result (*function)(Parameters...), const char* doc = nullptr) {
        constexpr int kFastCall = 0x80;
        using Bound = Function<Result, Parameters...>;
        auto* const bound = new Bound{{name, Bound::enter, kFastCall, doc}, function};
        const Object capsule = Object::own(PyCapsule_New(bound, nullptr, nullptr));
        set(name, Object::own(PyCFunction_NewEx(&bound->definition, capsule.get(), name_.get())));
    }

  private:
    void set(const char* name, const Object& value) const {
        python::checked(PyObject_SetAttrString(object_.get(), name, value.get()));
    }

    Object object_, name_;
    const char* doc_ = nullptr;
};

}  // namespace fa

#define PYBIND11_MODULE(name, variable) void fill_module(::fa::Module& variable)
