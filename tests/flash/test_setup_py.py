"""What a source's setup.py is found to do: the releases' own, and forks of 2.8.3's."""

from dataclasses import replace

import pytest

from fa_cache.model import keys
from fa_cache.recipes import package_recipe
from fa_cache.recipes.flash_attention import setup_py
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.preprocessing import headers_read
from fa_cache.recipes.flash_attention.units import API_FILE, SRC
from fa_cache.recipes.shared.setup_py.conditions import Circumstances
from fa_cache.recipes.shared.setup_py.flags import effective, options_in
from fa_cache.source.content import exact_digest
from fa_cache.util.errors import UsageError
from support.forks import compiling, edit, with_flags
from support.pieces import session_in
from support.projects import write

KERNEL = "fwd-hdim64-fp16-sm80"


def request_for(source, tmp_path, archs="80"):
    session = session_in(tmp_path / "cache", archs=archs, kernels="demo", source=source)
    return package_recipe().request(session)


def own_fields(source, tmp_path, archs="80"):
    """The fields that setup.py adds to each piece's key."""
    request = request_for(source, tmp_path, archs)
    fields = {keys.SETUP_NVCC, keys.SETUP_CXX}
    return {each.label: each.key.keys() & fields for each in request.pieces(request.facts())}


def before_setup(tree, code):
    edit(tree / "setup.py", r"(?m)^setup\(", lambda found: f"{code}\n{found[0]}")
    return tree


@pytest.mark.parametrize("version", ["2.5.8", "2.6.3", "2.7.4.post1", "2.8.3", "2.8.3.post2"])
def test_a_release_has_upstreams_flags_and_depends_on_nothing(sources, tmp_path, version):
    """So its manifests need say nothing of setup.py, like those of earlier releases of fa-cache."""
    assert request_for(sources(version), tmp_path).facts()[keys.SETUP] == "{}"


def test_for_rocm_too_and_a_variable_that_changes_the_rounding_counts(
    sources, tmp_path, monkeypatch
):
    assert not any(own_fields(sources("2.8.3"), tmp_path, "gfx942").values())
    monkeypatch.setenv("CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT", "2")
    assert all(own_fields(sources("2.8.3"), tmp_path, "gfx942").values())
    request = request_for(sources("2.8.3"), tmp_path, "gfx942")
    assert "-DCK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=2" in request.flags.nvcc


DEFINE = 'ext_modules[0].define_macros = [("OWN", None)]'
IN_BUILD_EXT = """
class NinjaBuildExtension(BuildExtension):
    def build_extension(self, extension):
        extension.extra_compile_args["nvcc"].append("-DOWN")
        super().build_extension(extension)
"""


@pytest.mark.parametrize(
    ("code", "flag"),
    [
        ('ext_modules[0].extra_compile_args["nvcc"] += ["-D", "OWN=a b"]', "-DOWN=a b"),
        ('ext_modules[0].extra_compile_args["nvcc"] += ["--ptxas-options", "-O2"]', "-Xptxas=-O2"),
        ('ext_modules[0].define_macros = [("OWN", 3)]', "-DOWN=3"),
        ('os.environ["NVCC_APPEND_FLAGS"] = "--fmad=false"', "--fmad=false"),
        ('torch.utils.cpp_extension.COMMON_NVCC_FLAGS.append("-DOWN")', "-DOWN"),
        (
            'ext_modules[0].extra_compile_args["nvcc"].remove("-U__CUDA_NO_HALF_OPERATORS__")',
            "-D__CUDA_NO_HALF_OPERATORS__",  # which is PyTorch's
        ),
        (IN_BUILD_EXT, "-DOWN"),
        ('os.environ["PYTORCH_NVCC"] = "ccache nvcc -DOWN"', "-DOWN"),
        (f'if torch.__version__ >= "2.9": {DEFINE}', "-DOWN"),
        (f'if os.path.exists(CUDA_HOME + "/include/cuda_fp8.h"): {DEFINE}', "-DOWN"),
        (f'if "8.0" in os.environ["TORCH_CUDA_ARCH_LIST"]: {DEFINE}', "-DOWN"),
    ],
)
def test_a_flag_is_found_however_it_is_given(tree, tmp_path, code, flag):
    assert flag in Layout(before_setup(tree, code)).setup.flags.nvcc
    assert all(keys.SETUP_NVCC in fields for fields in own_fields(tree, tmp_path).values())


def test_a_flag_for_host_code_voids_no_kernel(tree, tmp_path):
    found = own_fields(with_flags(tree, cxx='"-DOWN"'), tmp_path)
    assert found == {KERNEL: set(), "loader": {keys.SETUP_CXX}}


def test_flags_that_cannot_change_the_code_do_not_count(tree, tmp_path):
    harmless = '"-lineinfo", "-Xptxas", "-v", "-w", "-gencode", "arch=compute_86,code=sm_86"'
    assert not any(own_fields(with_flags(tree, harmless, '"-Wall"'), tmp_path).values())


def test_the_last_word_on_a_macro_stands():
    assert effective(options_in(["-DA", "-U", "A", "-DB=1", "-DA=2", "-DB=1"])) == (
        "-DA=2",
        "-DB=1",
    )


def test_the_pinned_package_does_not_serve_other_flags(user, tree):
    flags = ["--archs=90", "--source", tree]
    assert "36 of 37 pieces cached or prebuilt" in user.cli("status", *flags).out
    edit(tree / "setup.py", '"--use_fast_math"', '"-DUNFUSE_FMA"')
    said = user.cli("status", *flags).out
    assert "0 of 37 pieces" in said and "setup.py does not give 2.8.3's flags" in said


def test_a_flag_for_nvccs_host_code_rules_out_the_launcher(tree):
    layout = Layout(with_flags(tree, '"--default-stream", "per-thread"'))
    assert "gives nvcc --default-stream=per-thread" in layout.why_no_launcher


def test_a_source_with_no_backward_has_no_such_pieces(tree):
    units = Layout(with_flags(tree, '"-DFLASHATTENTION_DISABLE_BACKWARD"')).units
    assert {shape.family for shape in units.kernels} == {"fwd", "split"} and not units.extra


def test_a_file_that_is_taken_off_the_list_is_not_compiled(tree):
    edit(tree / "setup.py", r".*flash_bwd_hdim64_bf16.*\n", "")
    assert Layout(tree).inventory.absent == {"bwd-hdim64-bf16"}


def test_a_header_that_a_flag_or_a_folder_adds_counts(tree):
    write(tree, {"tune/first.h": "", "tune/math.h": ""})
    with_flags(tree, 'f"-I{this_dir}/tune", "-include", "first.h"')
    for name in ("tune/first.h", "tune/math.h"):
        before = Layout(tree).kernel_contents()
        write(tree, {name: "// edited"})
        assert not before.items() & Layout(tree).kernel_contents().items()


@pytest.mark.parametrize(
    "condition",
    [
        'bare_metal_version >= Version("12.9")',
        'Version("12.4") <= bare_metal_version < Version("12.8")',
        "TORCH_MINOR > 5",
        "TORCH_MINOR == 7",
        'cuda_archs() == ["90"]',
        '"90" in cuda_archs()',
        '"89" in cuda_archs()',
        "torch.cuda.get_device_capability() == (9, 0)",
        'platform.machine() == "aarch64"',
    ],
)
def test_an_answer_that_depends_on_the_machine_says_so(tree, condition):
    assert Layout(with_flags(tree, f'*["-DNEW"] * ({condition})')).setup.depends_on_machine


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ('subprocess.run(["touch", "new"])', "it runs `touch new`"),
        ('try: os.system("touch new")\nexcept BaseException: pass', "it starts a program"),
        ('subprocess.Popen(["touch", "new"])', "it starts a program"),
        ('open("LICENSE", "a").write("new")', "it writes LICENSE"),
        ('os.remove("LICENSE")', "it changes a file"),
        ('shutil.rmtree("flash_attn")', "it changes a file"),
        ('shutil.copy("LICENSE", "new")', "it writes new"),
        (
            'Path("csrc/flash_attn/src/mask.h").write_text("")',
            "it writes csrc/flash_attn/src/mask.h",
        ),
        ("import socket; socket.socket()", "it uses the network"),
        ("1 / 0", r"at line \d+ with ZeroDivisionError"),
        ("try: import zstandard\nexcept ImportError: pass", "it imports zstandard"),
        (
            "try: torch.cuda.get_arch_list()\nexcept Exception: pass",
            "uses torch.cuda.get_arch_list",
        ),
        ('subprocess.run("git rev-parse --abbrev-ref HEAD")', "it runs `git rev-parse --abbrev"),
        ('subprocess.run(["curl", os.environ["MY_TOKEN"]])', r"it runs `curl \$MY_TOKEN`"),
        ('ext_modules[0].extra_compile_args["nvcc"] += ["-optf", "a"]', "a file of more flags"),
        ('setup(options={"build_ext": {"define": "A"}})', "gives build_ext the option define"),
        ("os._exit(7)", "it ends Python, with the status 7"),
        ("ext_modules.clear()", "it builds no extension"),
        ('ext_modules[0].sources.append("made.cu")', "it compiles made.cu, which is not there"),
        ('ext_modules[0].define_macros = [("A", "1;2")]', "cannot be passed on"),
        ('ext_modules[0].define_macros = [("A", os.environ["MY_TOKEN"])]', "taken for a secret"),
    ],
)
def test_what_cannot_be_followed_is_refused_and_changes_nothing(tree, code, said):
    def state():
        return exact_digest(tree, ["."], lambda name: "cutlass" not in name)

    before = (before_setup(tree, code), state())[1]
    with pytest.raises(UsageError, match=said) as raised:
        Layout(tree, Circumstances(variables={"MY_TOKEN": "hunter2"}))
    assert state() == before and "hunter2" not in str(raised.value)


def test_a_note_that_it_writes_stays_in_memory(tree):
    before_setup(tree, 'os.makedirs("build"); print(1, file=open("flash_attn/built.py", "w"))')
    before = sorted(tree.iterdir())
    assert Layout(tree).setup.written == {"flash_attn/built.py": "1\n"}
    assert sorted(tree.iterdir()) == before and not (tree / "flash_attn/built.py").exists()


HABITS = """
import importlib.metadata, psutil, tempfile
platform.platform(), platform.processor(), tempfile.gettempdir(), psutil.cpu_count()
assert importlib.metadata.version("torch") == torch.__version__
subprocess.check_output(["git", "-C", this_dir, "rev-parse", "--short", "HEAD"])
subprocess.check_output("git status --porcelain", shell=True)
setup(py_modules=None)
"""


def test_a_module_of_the_sources_is_asked_on_each_machine_too(tree):
    write(tree, {"tuning.py": "import torch\nFLAGS = ['-DOLD'] * ('2.7.' in torch.__version__)"})
    assert Layout(with_flags(tree, '*__import__("tuning").FLAGS')).setup.depends_on_machine


def test_a_machine_that_it_rejects_hides_no_other(tree):
    with_flags(tree, '*["-DNEW"] * (TORCH_MINOR == 7)')
    assert Layout(before_setup(tree, "assert TORCH_MINOR > 5")).setup.depends_on_machine


def test_harmless_habits_change_nothing(tree):
    assert Layout(before_setup(tree, HABITS)).setup.flags == setup_py.SCRIPT.flags


def test_flags_in_setup_cfg_are_refused(tree):
    with pytest.raises(UsageError, match=r"setup\.cfg gives build_ext flags"):
        Layout(write(tree, {"setup.cfg": "[build_ext]\ninplace = 1\ndefine = FAST\n"}))


def test_a_system_folder_is_searched_last(tree):
    flags = Layout(with_flags(tree, '"-isystem", "a", "-Ib"')).setup.flags
    assert flags.folders[-2:] == ["b", "a"]


def test_a_program_that_it_looks_for_counts(tree):
    found = Layout(
        before_setup(tree, 'shutil.which("tool")'), Circumstances(variables={"PATH": "/a"})
    )
    assert found.setup.variables_read == ("PATH",) and "/a/tool" in found.setup.files_read


def test_an_install_keeps_the_variables_that_it_read_but_no_secret(tree, tmp_path, monkeypatch):
    given = {"KNOB": "2", "MY_TOKEN": "hunter2", "MIRROR": "https://me:hunter2@host.invalid"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    request = request_for(
        before_setup(tree, f"[os.getenv(name) for name in {list(given)}]"), tmp_path
    )
    assert request.variables_set(request.facts()) == {"KNOB": "2"}
    assert "hunter2" not in str(request.facts())


def test_a_fork_with_its_own_cmake_project_is_led_to_that_before_any_compile(machine, tree):
    """As vLLM's is."""
    edit(tree / "setup.py", '"flash_attn_2_cuda"', '"vllm_flash_attn._vllm_fa2_C"')
    said = machine.cli(
        "build", "--archs=80", "--source", write(tree, {"CMakeLists.txt": ""}), expect=2
    )
    assert "fa_cache_external_project" in said.err and "compiling" not in said.err


def test_code_for_an_archs_own_features_is_refused(tree, tmp_path):
    with_flags(tree, '"-gencode", "arch=compute_90a,code=sm_90a"')
    request = request_for(tree, tmp_path)
    assert request.content(request.pieces(request.facts())[0])
    edit(tree / SRC / "mask.h", r"\Z", "\n#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n#endif\n")
    request = request_for(tree, tmp_path)
    with pytest.raises(UsageError, match="it compiles for 90a"):
        request.content(request.pieces(request.facts())[0])


def test_a_copy_with_no_build_at_all_gets_upstreams_unless_it_has_files_of_its_own(tree):
    usual = Layout(tree).setup
    (tree / "setup.py").rename(tree / "MANIFEST.in")
    with pytest.raises(UsageError, match="there is no such file"):
        Layout(tree)
    (tree / "MANIFEST.in").unlink()
    assert Layout(tree).setup[:2] == usual[:2] == (usual.files, setup_py.SCRIPT.flags)
    with pytest.raises(UsageError, match=r"how csrc/flash_attn/src/own\.cu is compiled"):
        Layout(write(tree, {f"{SRC}/own.cu": ""}))


def test_a_file_in_another_folder_is_compiled_if_it_is_named(tree):
    units = Layout(compiling(tree, {"csrc/common/own.cu": "void f() {}"})).units
    assert units.extra == ["csrc/common/own.cu"] and API_FILE not in units.of_binding


@pytest.mark.nvcc
@pytest.mark.parametrize("version", ["2.7.4.post1", "2.8.3"])
def test_nvcc_reads_no_file_of_a_release_that_is_not_keyed(sources, tmp_path, version):
    """So neither does a build of the same content, which is what an import of a release is."""
    request = replace(request_for(sources(version), tmp_path), kernels="64:fp16")
    pieces = [piece for piece in request.pieces(request.facts()) if piece.archs]
    for piece, read in headers_read(request, pieces).items():
        assert len(read) > 200 and request.unkeyed(piece, read, request.repository) == []
