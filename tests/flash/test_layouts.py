"""Sources whose files are not those of 2.8.3: older releases, upstream's main, and forks."""

import shutil
import zipfile

import pytest

from fa_cache.recipes import package_recipe
from fa_cache.recipes.flash_attention.kinds import Extra, Kernel, Launcher
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.units import API, API_FILE, SRC
from fa_cache.recipes.shared.kinds import Binding
from fa_cache.util.errors import UsageError
from support import forks
from support.machine import Machine, part
from support.pieces import session_in
from support.projects import append, commit, write

INVALID_ARGUMENT = 1
SPLIT = Kernel("split", 64, "fp16")


def labels(tmp_path, source, kernels="all"):
    session = session_in(tmp_path / "cache", archs=80, source=source, kernels=kernels)
    request = package_recipe().request(session)
    return {piece.label for piece in request.pieces(request.facts())}


@pytest.mark.parametrize(
    ("version", "files", "head_dims", "namespace", "last_entry"),
    [
        ("2.5.8", 48, 8, "", "run_mha_bwd_<cutlass::bfloat16_t, 256>"),
        ("2.6.1", 80, 8, "", "run_mha_bwd_<cutlass::bfloat16_t, 256>"),
        ("2.6.3", 84, 7, "", "run_mha_bwd_<cutlass::bfloat16_t, 256, true>"),  # and ten dead files
        ("2.7.3", 84, 7, "", "run_mha_bwd_<cutlass::bfloat16_t, 256, true>"),
        ("2.8.3", 72, 6, "FLASH_NAMESPACE", "run_mha_bwd_<cutlass::bfloat16_t, 256, true>"),
    ],
)
def test_a_release_is_read_as_its_setup_py_lists_it(
    sources, version, files, head_dims, namespace, last_entry
):
    layout = Layout(sources(version))
    units, setup = layout.units, (sources(version) / "setup.py").read_text()
    names = [name for each in units.kernels.values() for name in each]
    assert len(names) == files == setup.count("_sm80.cu") and all(name in setup for name in names)
    assert (len(layout.head_dims), units.namespace) == (head_dims, namespace)
    assert units.possible_entries()[-1].function == last_entry
    assert not (layout.why_no_launcher or units.extra or units.of_binding or units.helpers)
    assert all(map(units.includes_for_one_kernel, units.kernels))


def test_files_that_a_pieces_own_files_call_join_that_piece(tree):
    before = Layout(tree).content(SPLIT)
    layout = Layout(forks.like_main(tree))
    assert [name.rpartition("/flash_fwd_")[2] for name in layout.files_of(SPLIT)] == [
        "split_hdim64_fp16_sm80.cu",
        "split_hdim64_fp16_causal_sm80.cu",
        "split_align_hdim64_fp16_causal_sm80.cu",
        "split_align_hdim64_fp16_sm80.cu",
    ]
    assert not layout.why_no_launcher and layout.content(SPLIT) != before


def test_another_family_is_a_piece_that_voids_no_other(tree, tmp_path):
    kinds = (SPLIT, Launcher(), Binding(), Extra())
    before = [Layout(tree).content(kind) for kind in kinds]
    sparse = f"{SRC}/flash_fwd_sparse_hdim64_fp16_sm80.cu"
    forks.compiling(tree, {sparse: '#include "flash.h"\nvoid f() {}'})
    after = [Layout(tree).content(kind) for kind in kinds]
    assert [one == other for one, other in zip(before, after, strict=True)] == [1, 1, 0, 0]
    assert "extra-sm80" in labels(tmp_path, tree) - labels(tmp_path, tree, "inference")
    assert labels(tmp_path, tree, "extra") == {"extra-sm80", "loader"}


def test_each_other_file_goes_where_it_can_be_called(tree):
    forks.with_a_helper(forks.with_a_pytorch_kernel(forks.with_another_family(tree)))
    write(tree, {f"{API}/try.cu": "int main() {}", f"{SRC}/included.cu": "void f() {}"})
    forks.compiling(tree, {f"{SRC}/flash_fwd_hdim64_e4m3_sm89.cu": '#include "included.cu"'})
    layout = Layout(tree)
    assert layout.units.extra == [
        f"{SRC}/flash_fwd_hdim64_e4m3_sm89.cu",
        f"{SRC}/flash_fwd_sparse_hdim128_fp16_sm80.cu",
    ]
    assert layout.units.of_binding == [f"{API}/flash_api_sparse.cpp", f"{SRC}/add_one.cu"]
    assert (
        layout.files_of(SPLIT)[-1] == f"{SRC}/tuning.cu" and "tuning.cu" in layout.why_no_launcher
    )


@pytest.mark.parametrize("result", ["unsigned int", "const char *", "std::array<int, 2> "])
def test_a_helper_is_found_through_another_whatever_it_returns(tree, result):
    forks.edit(forks.with_a_helper(tree) / SRC / "tuning.cu", "return value", "return *table()")
    unrelated = "int tuned(int);\nvoid unused() {}"
    forks.compiling(
        tree, {f"{SRC}/table.cpp": f"{result} table() {{}}", f"{SRC}/other.cu": unrelated}
    )
    units = Layout(tree).units
    assert units.helpers == [f"{SRC}/table.cpp", f"{SRC}/tuning.cu"] and not units.of_binding
    assert units.extra == [f"{SRC}/other.cu", *units.helpers]


@pytest.mark.parametrize("state", ["int knob = 1;", "int& knob() {\n  static int it;\n}"])
@pytest.mark.torch
def test_the_binding_gets_a_helper_that_it_calls_unless_that_has_state(machine, tree, state):
    append(forks.with_a_helper(tree) / API_FILE, "int twice() { return 2 * tuned(1); }")
    append(tree / SRC / "tuning.cu", "static const int kLimit = 3;\nconstexpr int kOther = 4;\n")
    units = Layout(tree).units
    assert units.of_binding == units.helpers and not units.shared_state()
    append(tree / SRC / "tuning.cu", state)
    flags = ["--archs=80", "--kernels=demo", "--python", part("FA_TEST_TORCH_PYTHON")]
    assert "tuning.cu has variables" in machine.cli("wheel", *flags, "--source", tree, expect=2).err


def test_files_that_setup_py_does_not_name_are_left_out(tree):
    shutil.copy(tree / API_FILE, tree / API / "flash_api_old.cpp")
    shutil.copytree(tree / SRC, tree / API / "old")
    units = Layout(tree).units
    assert not (units.extra or units.of_binding or units.helpers)


@pytest.mark.parametrize(
    ("name", "added", "is_alone"),
    [
        ("fp16", "/*\n#define UNFUSE_FMA\n*/", True),
        ("fp16", '#include "tune.h"', False),
        ("fp16_causal", '#include "tune.h"', False),
        ("fp16_causal", "template<> struct Tuning<64> {};", False),
    ],
)
def test_a_kernel_compiles_alone_only_where_its_own_file_adds_nothing(tree, name, added, is_alone):
    append(tree / SRC / f"flash_fwd_split_hdim64_{name}_sm80.cu", f"\n{added}\n")
    usual = ['#include "namespace_config.h"', '#include "flash_fwd_launch_template.h"']
    assert Layout(tree).units.includes_for_one_kernel(SPLIT.shape) == usual * is_alone


def test_a_family_that_is_called_in_another_way_is_left_to_its_own_files(tree, tmp_path):
    forks.edit(tree / SRC / "flash.h", r"(run_mha_bwd_\(.*)\)", r"\1, bool configure)")
    assert len(Layout(tree).units.extra) == 24
    assert not [label for label in labels(tmp_path, tree) if label.startswith("bwd")]


def test_a_fork_may_have_deleted_files(tree, tmp_path):
    for path in [*tree.glob(f"{SRC}/flash_bwd*.cu"), *tree.glob(f"{SRC}/*split*causal*")]:
        path.unlink()
    assert len(labels(tmp_path, tree)) == 24 + 1
    assert [each.serves_causal for each in Layout(tree).units.entries(SPLIT.shape)] == [False]
    with pytest.raises(UsageError, match="no files for bwd-hdim32-bf16"):
        labels(tmp_path, tree, "bwd")
    for path in tree.glob(f"{SRC}/*.cu"):
        path.unlink()
    with pytest.raises(UsageError, match="has no kernel file"):
        Layout(tree)


def test_a_hit_on_a_forks_commit_knows_its_pieces_with_no_source(machines, demo, tree, tmp_path):
    """And the release's, though they share pieces, does not take on the fork's."""
    mine = "__global__ void mine() {}\nvoid run() { mine<<<1, 1>>>(); }"
    forks.compiling(tree, {f"{SRC}/mine.cu": mine})
    fork, flags = commit(tree), ["--archs", "80", "--kernels", "demo+extra", "--out", "out"]
    builder, user = machines("builder"), machines("user").without_compiler()
    assert "compiling 1 file" in builder.cli("build", *demo.flags, *flags, "--source", tree).err
    builder.cli("publish", "--to", tmp_path / "store")
    flags += ["--stores", tmp_path / "store"]
    user.cli("fetch", *flags, "--source", f"git+file://{tmp_path}/nowhere@{fork}")
    assert "_Z3runv" in user.run("nm", "-D", "out/lib/libfa_extra.so").out
    more = [*flags[:3], "all", *flags[-2:], "--source", f"git+file://{tmp_path}/nowhere@{fork}"]
    assert "a build means compiling 72 files" in user.cli("status", *more).out
    forks.edit(tree / "setup.py", f', "{SRC}/mine.cu"', "")
    commit(tree)
    for _ in range(2):  # by content, and then by the commit that the first recorded
        assert len(user.cli("fetch", *flags, "--source", tree, "--json").json["pieces"]) == 2


@pytest.mark.parametrize(
    ("version", "kernels"), [("2.6.3", "demo"), ("2.8.0.post2", "demo"), ("2.8.2", "all")]
)
def test_rocm_says_which_releases_it_needs_before_compiling(machine, sources, version, kernels):
    flags = ["--archs", "gfx942", "--kernels", kernels, "--source", sources(version)]
    said = machine.cli("build", *flags, expect=2).err
    assert "ROCm needs flash-attention 2.8.3 or newer" in said and "compiling" not in said


@pytest.fixture(scope="session")
def wheels(shared, sources):
    """Builds `demo` as a wheel, and gives the machine, on which it is unpacked in `unpacked`."""

    def build(name, change=None, version="2.8.3", **env):
        def make(folder):
            source = sources(version)
            source = change(forks.copy_of(source, folder / "fork")) if change else source
            flags = ["--archs", "80", "--kernels", "demo", "--source", source]
            ran = Machine(folder, **env).cli(
                "wheel", *flags, "--python", part("FA_TEST_TORCH_PYTHON")
            )
            assert "warning" not in ran.err
            with zipfile.ZipFile(ran.out.strip()) as wheel:
                wheel.extractall(folder / "unpacked")
            shutil.rmtree(folder / "fork", ignore_errors=True)

        return Machine(shared(f"layout-{name}", make), PYTHONPATH="unpacked")

    return build


LIBRARY = "unpacked/flash_attn_2_cuda.libs/libfa_kernels.so"


def imported_names(machine):
    code = "import flash_attn, flash_attn_2_cuda as m; print(flash_attn.__version__, *dir(m))"
    return machine.run(part("FA_TEST_TORCH_PYTHON"), "-c", code).out.split()


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.5.8", "2.5.9.post1", "2.6.3", "2.7.3"])
def test_demo_of_an_older_release_imports_and_launches(wheels, program, version):
    machine = wheels(version, version=version)
    assert imported_names(machine)[0] == version
    running = program(machine, LIBRARY)
    plain, causal = running.call(), running.call(causal=1)
    assert plain.kernels == causal.kernels == ["fwd"] and plain.launched != causal.launched


@pytest.mark.slow
def test_the_c_api_refuses_only_what_an_old_release_cannot_do(wheels, program):
    running = program(wheels("2.5.9.post1", version="2.5.9.post1"), LIBRARY)
    varied = {"cu_seqlens_q": 4096, "cu_seqlens_k": 4096, "total_q": 9, "total_k": 9}
    for fields, message in (({"softcap": 9}, "has no softcap"), (varied, "pads softmax_lse")):
        status, error, launched = running.call(**fields)
        assert (status, launched) == (INVALID_ARGUMENT, []) and message in error


@pytest.mark.slow
def test_demo_of_a_fork_of_main_imports_and_launches(wheels, program):
    def change(tree):
        return forks.with_a_pytorch_kernel(forks.with_another_family(forks.like_main(tree)))

    machine = wheels("main", change)
    assert {"fwd", "fwd_sparse", "add_one"} < set(imported_names(machine))
    assert program(machine, LIBRARY).call().kernels == ["fwd"]


@pytest.mark.slow
def test_a_fork_with_a_helper_and_other_fields_gets_libraries_and_no_c_calls(wheels, program):
    def change(tree):
        for path in [*tree.glob(f"{SRC}/*.h"), *tree.glob(f"{API}/*.cpp")]:
            path.write_text(path.read_text().replace("rp_dropout", "keep_scale"))
        (forks.with_a_helper(tree) / SRC / "tuning.cu").rename(tree / SRC / "tuning.cpp")
        forks.edit(tree / "setup.py", "tuning.cu", "tuning.cpp")
        calls = "int tuned(int);\nstatic const int at_import = tuned(1);"
        append(tree / API_FILE, forks.in_namespace(calls))
        return tree

    machine = wheels("helper", change)
    assert "fwd" in imported_names(machine)
    assert list(machine.root.glob("unpacked/*.libs/fa_kernels/fwd-hdim64-fp16-sm80.so"))
    assert "has no field rp_dropout" in program(machine, LIBRARY).call().error


@pytest.mark.slow
def test_an_old_release_as_library_pieces(wheels):
    machine = wheels("libraries", version="2.5.9.post1", NVCC_APPEND_FLAGS="-DANY_FLAG")
    assert imported_names(machine)[0] == "2.5.9.post1"


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "function"), [("2.5.9.post1", "backward"), ("main", "split")])
def test_one_kernel_compiles_at_its_first_call(machine, sources, tree, program, layout, function):
    source = forks.like_main(tree) if layout == "main" else sources(layout)
    machine.cli("build", "--archs=80", "--kernels=on-demand", "--out=out", "--source", source)
    running = program(machine)
    status, error, launched = running.call(function, causal=1)
    assert (status, error, running.said.count("compiling")) == (0, "", 1) and len(launched) > 1


@pytest.mark.slow
def test_the_whole_piece_compiles_where_a_kernel_alone_would_differ(machine, tree, program):
    write(tree, {f"{SRC}/tune.h": "#define UNFUSE_FMA\n"})
    forks.edit(tree / SRC / "flash_fwd_hdim64_fp16_causal_sm80.cu", r"\A", '#include "tune.h"\n')
    machine.cli("build", "--archs=80", "--kernels=on-demand", "--out=out", "--source", tree)
    assert program(machine).call(causal=1).kernels == ["fwd"]
    listed = machine.cli("list", "-v").out
    assert "fwd-hdim64-fp16" in listed and "one kernel" not in listed
