// Python's stable ABI as of 3.10, declared here so that no Python headers are needed, and a
// reference that counts itself. Everything here needs the interpreter's lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

struct PyObject {
    std::ptrdiff_t references;
    PyObject* type;
};

struct PyMethodDef {
    const char* name;
    PyObject* (*function)(PyObject* self, PyObject* const* arguments, std::ptrdiff_t count);
    int flags;
    const char* doc;
};

struct PyModuleDef {
    PyObject head{1, nullptr};
    void* reserved[3]{};
    const char* name = nullptr;
    const char* doc = nullptr;
    std::ptrdiff_t state_size = -1;
    void* tables_and_hooks[5]{};
};

#ifdef _WIN32  // CMakeLists.txt reads the names below, and links to python3.dll for them
#define FA_PYTHON extern "C" __declspec(dllimport)
#define FA_EXPORTED extern "C" __declspec(dllexport)
#else  // weak, so that the linker accepts these as undefined and no others
#define FA_PYTHON extern "C" __attribute__((weak, visibility("default")))
#define FA_EXPORTED extern "C" __attribute__((visibility("default")))
#endif
FA_PYTHON PyObject _Py_NoneStruct;
FA_PYTHON PyObject *PyExc_IndexError, *PyExc_RuntimeError, *PyExc_TypeError;
FA_PYTHON void Py_IncRef(PyObject*);
FA_PYTHON void Py_DecRef(PyObject*);
FA_PYTHON int Py_IsInitialized();
FA_PYTHON PyObject* Py_CompileString(const char*, const char*, int);
FA_PYTHON PyObject* PyCapsule_New(void*, const char*, void*);
FA_PYTHON void* PyCapsule_GetPointer(PyObject*, const char*);
FA_PYTHON PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject*, PyObject*);
FA_PYTHON PyObject* PyDict_New();
FA_PYTHON int PyDict_SetItemString(PyObject*, const char*, PyObject*);
FA_PYTHON PyObject* PyEval_GetBuiltins();
FA_PYTHON PyObject* PyDict_GetItemString(PyObject*, const char*);
FA_PYTHON void PyErr_Fetch(PyObject**, PyObject**, PyObject**);
FA_PYTHON PyObject* PyErr_Format(PyObject*, const char*, ...);
FA_PYTHON PyObject* PyErr_Occurred();
FA_PYTHON void PyErr_Restore(PyObject*, PyObject*, PyObject*);
FA_PYTHON PyObject* PyEval_EvalCode(PyObject*, PyObject*, PyObject*);
FA_PYTHON double PyFloat_AsDouble(PyObject*);
FA_PYTHON PyObject* PyFloat_FromDouble(double);
FA_PYTHON PyObject* PyList_New(std::ptrdiff_t);
FA_PYTHON int PyList_SetItem(PyObject*, std::ptrdiff_t, PyObject*);
FA_PYTHON std::ptrdiff_t PyLong_AsSsize_t(PyObject*);
FA_PYTHON PyObject* PyLong_FromLongLong(long long);
FA_PYTHON PyObject* PyModule_Create2(PyModuleDef*, int);
FA_PYTHON int PyNumber_Check(PyObject*);
FA_PYTHON PyObject* PyNumber_Index(PyObject*);
FA_PYTHON PyObject* PyObject_CallFunctionObjArgs(PyObject*, ...);
FA_PYTHON int PyObject_IsTrue(PyObject*);
FA_PYTHON int PyObject_SetAttrString(PyObject*, const char*, PyObject*);
FA_PYTHON PyObject* PyTuple_GetItem(PyObject*, std::ptrdiff_t);
FA_PYTHON PyObject* PyTuple_New(std::ptrdiff_t);
FA_PYTHON int PyTuple_SetItem(PyObject*, std::ptrdiff_t, PyObject*);
FA_PYTHON std::ptrdiff_t PyTuple_Size(PyObject*);
FA_PYTHON int PyType_IsSubtype(PyObject*, PyObject*);
FA_PYTHON PyObject* PyUnicode_InternFromString(const char*);
#undef FA_PYTHON

namespace fa::python {

// An exception for Python to raise.
struct Error : std::runtime_error {
    PyObject* type;

    explicit Error(const std::string& message, PyObject* type = PyExc_RuntimeError)
        : std::runtime_error(message), type(type) {}
};

[[noreturn]] inline void throw_raised();

// Returns `result`, unless it is the `failure` with which a function of Python reports an error.
template <class Result>
Result checked(Result result, Result failure = -1) {
    if (result == failure && PyErr_Occurred()) throw_raised();
    return result;
}

class Object {
  public:
    Object() = default;
    Object(const Object& other) : pointer_(other.pointer_) { Py_IncRef(pointer_); }
    Object(Object&& other) noexcept : pointer_(other.release()) {}
    Object& operator=(Object other) noexcept { return std::swap(pointer_, other.pointer_), *this; }
    ~Object() { Py_DecRef(pointer_); }

    // Takes over the new reference that a function of Python returned, or throws its error.
    static Object own(PyObject* result) { return Object(checked<PyObject*>(result, nullptr)); }
    static Object borrow(PyObject* result) { return Py_IncRef(result), own(result); }
    static Object none() { return borrow(&_Py_NoneStruct); }
    static Object of(int64_t number) { return own(PyLong_FromLongLong(number)); }
    static Object name(const char* text) { return own(PyUnicode_InternFromString(text)); }

    PyObject* get() const { return pointer_; }
    PyObject* release() { return std::exchange(pointer_, nullptr); }

    bool is_none() const { return pointer_ == &_Py_NoneStruct; }
    bool is_true() const { return checked(PyObject_IsTrue(pointer_)); }
    int64_t as_integer() const { return checked(PyLong_AsSsize_t(pointer_)); }
    double as_float() const { return checked(PyFloat_AsDouble(pointer_)); }
    void* as_address() const { return reinterpret_cast<void*>(as_integer()); }

    Object item(size_t index) const { return borrow(PyTuple_GetItem(pointer_, index)); }

    template <class... Objects>
    Object operator()(const Objects&... arguments) const {
        return own(PyObject_CallFunctionObjArgs(pointer_, arguments.get()..., nullptr));
    }

  private:
    explicit Object(PyObject* pointer) : pointer_(pointer) {}

    PyObject* pointer_ = nullptr;
};

// An exception that Python raised. It is held here, so that destructors can call Python meanwhile.
struct Raised {
    Object type, value, traceback;

    void restore() { PyErr_Restore(type.release(), value.release(), traceback.release()); }
};

inline void throw_raised() {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    throw Raised{Object::own(type), Object::own(value), Object::own(traceback)};
}

// A tuple of `make(0)`, `make(1)` and so on.
template <class Make>
Object tuple(size_t count, Make make) {
    Object made = Object::own(PyTuple_New(count));
    for (size_t at = 0; at < count; ++at) PyTuple_SetItem(made.get(), at, make(at).release());
    return made;
}

}  // namespace fa::python

namespace fa {
using python::Error;
using python::Object;
}  // namespace fa
