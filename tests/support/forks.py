"""Changes a copy of 2.8.3 in the ways that upstream's main and some forks differ from it."""

import re
import shutil

from fa_cache.recipes.flash_attention.setup_py import SCRIPT
from fa_cache.recipes.flash_attention.units import API, API_FILE, SRC
from fa_cache.recipes.shared.sources import CUTLASS
from support.projects import write

FORWARD = f"{SRC}/flash_fwd_launch_template.h"
ARGUMENTS = "(Flash_fwd_params &params, cudaStream_t stream)"


def copy_of(source, folder, setup_py=None):
    """A copy of what matters of a release."""
    for part in (API, CUTLASS, "flash_attn"):
        shutil.copytree(source / part, folder / part)
    for path in (*source.glob("LICENSE"), setup_py or source / "setup.py"):
        shutil.copy(path, folder)
    return folder


def small_setup_py(*files):
    """A setup.py that compiles `files` with upstream's flags."""
    return f"""
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
options = {{"extra_compile_args": {{"nvcc": {list(SCRIPT.flags.nvcc)}}}}}
options["include_dirs"] = {SCRIPT.flags.folders}
setup(ext_modules=[CUDAExtension("flash_attn_2_cuda", {list(files)}, **options)])
"""


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count, (path, pattern)
    path.write_text(text)


def compiling(tree, files):
    """Writes `files`, and has setup.py compile those that are no headers."""
    units = "".join(f', "{name}"' for name in files if name.endswith((".cu", ".cpp")))
    edit(tree / "setup.py", f'"{API_FILE}"', rf"\g<0>{units}")
    return write(tree, files)


def with_flags(tree, nvcc="", cxx=""):
    """Has setup.py add these Python expressions to its lists of flags."""
    edit(
        tree / "setup.py", r'(?m)^    "--use_fast_math",', lambda m: f"{m[0]} {nvcc and nvcc + ','}"
    )
    edit(tree / "setup.py", r'"cxx": compiler_c17_flag', lambda m: f"{m[0]} + [{cxx}]")
    return tree


def in_namespace(code, *headers):
    lines = [f'#include "{header}"' for header in headers]
    return "\n".join(["", *lines, "namespace FLASH_NAMESPACE {", code, "}", ""])


def with_aligned_split(tree):
    """As on main: a call with one split has kernels of its own, in 24 more files."""
    edit(
        tree / FORWARD,
        r"template<[^>]*>\nvoid run_mha_fwd_splitkv_dispatch.*\n",
        "template<typename T, int D, bool Causal>\n"
        f"void run_mha_fwd_splitkv_align{ARGUMENTS} {{\n"
        "    constexpr int kKeys = D <= 64 ? 128 : 64;\n"
        "    using Tiles = Flash_fwd_kernel_traits<D, 64, kKeys, 4, false, false, T>;\n"
        "    run_flash_splitkv_fwd<Tiles, Causal>(params, stream);\n"
        "}\n\\g<0>"
        "    if (params.num_splits == 1) {\n"
        "        run_mha_fwd_splitkv_align<T, Headdim, Is_causal>(params, stream);\n"
        "        return;\n"
        "    }\n",
    )
    for path in list((tree / SRC).glob("flash_fwd_split_hdim*.cu")):
        aligned = f"{SRC}/{path.name.replace('split', 'split_align')}"
        compiling(tree, {aligned: path.read_text().replace("splitkv_dispatch", "splitkv_align")})
        edit(
            path,
            r"template void run_mha_fwd_splitkv_dispatch(.*)",
            r"extern template void run_mha_fwd_splitkv_align\1\n\g<0>",
        )
    return tree


def with_raw_dropout_state(tree):
    """As on main: flash.h includes no PyTorch, and keeps the dropout state as plain words."""
    edit(tree / SRC / "flash.h", r"#include <ATen.*", "#include <cstdint>")
    edit(tree / SRC / "flash.h", "at::PhiloxCudaState philox_args", "uint64_t philox_args[4]")
    for name in (API_FILE, f"{SRC}/flash_fwd_kernel.h"):
        state = "*reinterpret_cast<const at::PhiloxCudaState *>(params.philox_args)"
        edit(tree / name, r"unpack\(params.philox_args\)", f"unpack({state})")
    placed = r"new (params.philox_args) at::PhiloxCudaState(\1);"
    edit(tree / API_FILE, r"params.philox_args = (.*);", placed)
    return tree


def like_main(tree):
    return with_raw_dropout_state(with_aligned_split(tree))


def with_another_family(tree):
    """As in vLLM's fork: a family with its own struct, launch template and API file.

    Its kernel only fills the output with a number, so that it is quick to compile. Python calls it
    as `flash_attn_2_cuda.fwd_sparse(tensor, number)`.
    """
    arguments = "(Flash_sparse_params &params, cudaStream_t stream)"
    header = f"""
struct Flash_sparse_params : Flash_fwd_params {{ float number; }};
template<typename T, int Headdim, bool Is_causal> void run_mha_fwd_sparse_{arguments};"""
    template = f"""
template<typename T> __global__ void sparse_kernel(Flash_sparse_params params) {{
    static_cast<T *>(params.o_ptr)[threadIdx.x] = params.number;
}}
template<typename T> void run_sparse{arguments} {{
    sparse_kernel<T><<<1, params.d, 0, stream>>>(params);
    STD_CUDA_KERNEL_LAUNCH_CHECK();
}}"""
    instance = f"""
template<>
void run_mha_fwd_sparse_<float, 128, false>{arguments} {{ run_sparse<float>(params, stream); }}"""
    api = """
void mha_fwd_sparse(at::Tensor &out, double number) {
    Flash_sparse_params params{};
    params.o_ptr = out.data_ptr(), params.d = out.numel(), params.number = number;
    run_mha_fwd_sparse_<float, 128, false>(params, nullptr);
}"""
    launches = "flash_fwd_sparse_launch_template.h"
    added = {
        f"{SRC}/flash_sparse.h": "#pragma once" + in_namespace(header, "flash.h"),
        f"{SRC}/{launches}": "#include <torch/csrc/stable/macros.h>"
        + in_namespace(template, "flash_sparse.h"),
        f"{SRC}/flash_fwd_sparse_hdim128_fp16_sm80.cu": in_namespace(instance, launches),
        f"{API}/flash_api_sparse.cpp": in_namespace(api, "ATen/core/Tensor.h", "flash_sparse.h"),
    }
    return _exporting(compiling(tree, added), "fwd_sparse", "(at::Tensor &, double)")


def with_a_pytorch_kernel(tree):
    """One more file, whose kernel takes tensors: `flash_attn_2_cuda.add_one(tensor)`."""
    code = """
__global__ void add_one_kernel(float *values) { values[threadIdx.x] += 1; }
void mha_add_one(at::Tensor &values) {
    add_one_kernel<<<1, values.numel()>>>(values.data_ptr<float>());
}"""
    compiling(tree, {f"{SRC}/add_one.cu": in_namespace(code, "ATen/core/Tensor.h", "flash.h")})
    return _exporting(tree, "add_one", "(at::Tensor &)")


def _exporting(tree, name, parameters):
    declared = in_namespace(f"void mha_{name}{parameters};")
    exported = f'    m.def("{name}", &FLASH_NAMESPACE::mha_{name});\n'
    edit(tree / API_FILE, r"PYBIND11_MODULE.*\n", f"{declared}\\g<0>{exported}")
    return tree


def with_a_helper(tree):
    """A launch template calls a function that has a file of its own."""
    edit(tree / FORWARD, r"namespace FLASH_NAMESPACE \{", r"\g<0>\nint tuned(int value);")
    edit(tree / FORWARD, r"dim3 grid\(num_m_block,", "dim3 grid(tuned(num_m_block),")
    code = in_namespace("int tuned(int value) { return value; }", "namespace_config.h")
    return compiling(tree, {f"{SRC}/tuning.cu": code})
