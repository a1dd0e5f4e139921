#include <ATen/core/Tensor.h>
#include <torch/library.h>
#include <torch/version.h>

void scale_on_gpu(float* values, int count, float factor);

static void scale(const at::Tensor& values, double factor) {
    scale_on_gpu(values.data_ptr<float>(), values.numel(), factor);
}

static std::string built_for() { return TORCH_VERSION; }

#define REGISTER(name, library) TORCH_LIBRARY(name, library)
REGISTER(EXTENSION, library) {
    library.def("built_for() -> str", built_for);
    library.def("scale(Tensor(a!) values, float factor) -> ()");
    library.impl("scale", c10::DispatchKey::CUDA, scale);
}
