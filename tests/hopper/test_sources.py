"""Which FlashAttention-3 source a setting means, and which pieces two sources share."""

import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fa_cache.config.load import load_settings
from fa_cache.farm.matrix import read_matrix
from fa_cache.model.manifest import Origin
from fa_cache.recipes.flash_attention_3.inventory import HopperInventory
from fa_cache.recipes.flash_attention_3.layout import HopperLayout
from fa_cache.recipes.shared.sources import RELEASES
from fa_cache.util.errors import UsageError
from support.forks import edit
from support.hopper import NEW, OLD, fork_of, pieces_of, request_for
from support.machine import run
from support.projects import Parent, append, commit, write

URL = "git+https://host/fa@v1"


@pytest.mark.parametrize(
    ("typed", "source", "package"),
    [
        (f"{URL}#subdirectory=hopper/", URL, "flash-attn-3"),
        (f"flash_attn_3 @ {URL}", URL, "flash-attn-3"),
        (f"-e {URL}#egg=flash_attn_3&subdirectory=hopper", URL, "flash-attn-3"),
        ("/fork/hopper/", "/fork/hopper", "flash-attn-3"),
        ("file:///fork/hopper", "/fork/hopper", "flash-attn-3"),
        ("/fork#subdirectory=hopper", "/fork", "flash-attn-3"),
        ("git+https://host/fa@hopper", "git+https://host/fa@hopper", "flash-attn"),
        ("git+https://host/hopper", "git+https://host/hopper", "flash-attn"),
    ],
)
def test_a_source_can_name_the_package(typed, source, package):
    settings = load_settings({"source": typed})
    assert (settings.source, settings.package) == (source, package)


def test_a_whole_checkout_that_is_called_hopper_is_still_flash_attention_2(tmp_path):
    write(tmp_path, {"hopper/csrc/flash_attn/src/flash.h": ""})
    assert load_settings({"source": "hopper"}, folder=tmp_path).package == "flash-attn"


def test_a_source_chooses_the_package_as_a_setting_in_its_own_place_would(tmp_path):
    third = f"{URL}#subdirectory=hopper"
    write(
        tmp_path,
        {"a/fa-cache.toml": 'package = "flash-attn"', "b/fa-cache.toml": f'source = "{third}"'},
    )
    assert load_settings({"source": third}, folder=tmp_path / "a").package == "flash-attn-3"
    assert load_settings({"package": "flash_attn"}, folder=tmp_path / "b").package == "flash-attn"
    assert load_settings({"source": "2.8.3"}, folder=tmp_path / "b").package == "flash-attn"
    with pytest.raises(
        UsageError, match="--source names flash-attn-3, but --package is flash-attn"
    ):
        load_settings({"source": third, "package": "flash-attn"})
    with pytest.raises(UsageError, match="or flash-attn-3"):
        load_settings({"package": "flash-attn-4"})


def test_a_matrix_is_of_one_package(tmp_path):
    def read(lines):
        return read_matrix(
            write(tmp_path, {"m.toml": f"cuda = 13.0\narchs = 90\n{lines}"}) / "m.toml"
        )

    third = f'source = "{URL}#subdirectory=hopper"'
    assert read(third).package == read('package = "flash_attn_3"').package == "flash-attn-3"
    assert read("").package_under(load_settings({"package": "flash-attn-3"})) == "flash-attn-3"
    assert read("").package_under(load_settings({"source": "/fork/hopper"})) == "flash-attn"
    with pytest.raises(UsageError, match="write a file for each"):
        read(f'{third}\npackage = "flash-attn"')


def test_cmake_refuses_a_source_that_names_it(machine):
    parent = Parent(
        machine, f'fa_cache_flash_attention(ARCHS 90 SOURCE "{URL}#subdirectory=hopper")'
    )
    assert "FlashAttention-3, which has no C API" in parent.configure(expect=False).text


def test_with_no_source_it_is_upstreams_repository_at_the_default_release(tmp_path):
    source = request_for(tmp_path, "").source
    assert source.revision.commit == RELEASES["2.8.3"].commit and not source.at_hand()


@pytest.fixture
def fork(hopper, tmp_path):
    return fork_of(hopper(NEW), tmp_path / "fork")


def contents(request):
    return {label: request.content(piece) for label, piece in pieces_of(request).items()}


def test_a_checkout_its_hopper_a_git_url_and_an_archive_that_vendors_it_are_alike(fork, tmp_path):
    head = commit(fork)
    shutil.copytree(fork, tmp_path / "app-1/third_party/fa", ignore=shutil.ignore_patterns(".git"))
    archive = shutil.make_archive(tmp_path / "app", "gztar", tmp_path, "app-1")
    sources = [fork, fork / "hopper", f"git+file://{fork}#subdirectory=hopper", archive]
    requests = [request_for(tmp_path / "cache", each, kernels="128") for each in sources]
    assert [each.source.revision.commit for each in requests] == [head, head, head, None]
    first, *others = map(contents, requests)
    assert others == [first] * 3


def test_the_two_sources_share_only_the_loader_which_has_none_of_their_files(
    hopper, torch, tmp_path
):
    old, new = (
        contents(request_for(tmp_path, hopper(v), torch, archs="80;90")) for v in (OLD, NEW)
    )
    assert old.keys() == new.keys() and len(new) == 340 + 2 * 2 + 3
    assert [label for label in new if new[label] == old[label]] == ["loader"]
    assert len({content.index for content in new.values()}) == 7  # so a lookup is quick


def test_each_file_that_differs_between_them_voids_just_the_pieces_that_include_it(
    hopper, fork, torch, tmp_path
):
    """The compiler says which those are."""
    units = {
        "fwd-hdim64-fp16-sm90a": "instantiations/flash_fwd_hdim64_fp16_sm90.cu",
        "bwd-hdim64-fp16-sm90a": "instantiations/flash_bwd_hdim64_fp16_sm90.cu",
        "combine-sm90a": "flash_fwd_combine.cu",
        "scheduler-sm90a": "flash_prepare_scheduler.cu",
        "binding": "flash_api_stable.cpp",
    }
    folder, reads = fork / "hopper", {"python": {"flash_attn_interface.py"}}
    for label, unit in units.items():
        listed = run("g++", "-xc++", "-MM", "-MG", "-nostdinc", "-I.", unit, cwd=folder).out
        reads[label] = set(listed.split())

    def now():
        kernels = "demo+bwd-hdim64-fp16+combine"
        return contents(request_for(tmp_path / "cache", fork, torch, kernels=kernels))

    before, olds = now(), [path for path in (hopper(OLD) / "hopper").iterdir() if path.is_file()]
    differing = [path for path in olds if path.read_bytes() != (folder / path.name).read_bytes()]
    assert len(differing) == 17
    for path in (each for each in differing if each.name != "setup.py"):
        shutil.copy(path, folder)
        voided = {label for label, content in now().items() if content != before[label]}
        assert voided == {label for label in reads if path.name in reads[label]}, path.name
        shutil.copy(hopper(NEW) / "hopper" / path.name, folder)


COMPILED = {"binding", "fwd-hdim64-fp16-sm90a", "fwd-hdim64-fp16-packgqa-sm90a", "scheduler-sm90a"}


@pytest.mark.parametrize(
    ("name", "voided"),
    [
        ("hopper/instantiations/flash_fwd_hdim64_fp16_sm90.cu", {"fwd-hdim64-fp16-sm90a"}),
        ("hopper/instantiations/flash_fwd_hdimall_fp16_sm90.cu", set()),
        ("hopper/build/temp/flash_api.o", set()),
        ("hopper/assert.h", COMPILED),  # it takes the place of the system's
        ("csrc/cutlass/include/cute/tensor.hpp", COMPILED),
        ("hopper/flash_attn_3/ops.py", {"python"}),
    ],
)
def test_what_another_edit_voids(fork, torch, tmp_path, name, voided):
    def now():
        return contents(request_for(tmp_path / "c", fork, torch, kernels="fwd:64:fp16:nosoftcap"))

    before, path = now(), fork / name
    write(fork, {name: (path.read_text() if path.exists() else "") + "\n"})
    assert {label for label, content in now().items() if content != before[label]} == voided


def test_a_header_that_overrides_one_of_cutlasss_counts_for_every_piece(fork, tmp_path):
    """The forward files include this one by name, and the scheduler only through CUTLASS."""
    before = contents(request_for(tmp_path / "c", fork, kernels="demo"))
    write(fork, {"hopper/cutlass/array.h": "#error"})
    after = contents(request_for(tmp_path / "c", fork, kernels="demo"))
    assert [label for label in before if before[label] == after[label]] == ["loader"]


def test_a_file_outside_hopper_counts(fork, tmp_path):
    append(fork / "hopper/softmax.h", '#include "../csrc/flash_attn/src/own.h"\n')
    commit(fork, {"csrc/flash_attn/src/own.h": "", "csrc/common/own.h": ""})
    before = contents(request_for(tmp_path / "c", fork, kernels="demo"))
    write(fork, {"csrc/flash_attn/src/own.h": "#error"})
    edited = request_for(tmp_path / "c", fork, kernels="demo")
    assert edited.source.revision is None and contents(edited) != before
    write(fork, {"csrc/flash_attn/src/own.h": '#include "../../common/own.h"'})
    before = contents(request_for(tmp_path / "c", fork, kernels="demo"))
    write(fork, {"csrc/common/own.h": "#error"})
    assert contents(request_for(tmp_path / "c", fork, kernels="demo")) != before


def test_a_program_that_no_piece_compiles_may_include_any_file(fork, tmp_path):
    append(fork / "hopper/softmax.h", "\n#include CONFIG\n")
    write(fork, {"hopper/bench.cu": '#include "../tools/timer.h"', "tools/timer.h": ""})
    assert "fwd-hdim64-fp16-sm90a" in contents(request_for(tmp_path / "c", fork, kernels="demo"))


def test_the_other_package_points_to_this_one(fork, tmp_path):
    for settings in ({"source": fork}, {"source": "2.8.3", "kernels": "128:fp8"}):
        with pytest.raises(UsageError, match="set package to flash-attn-3"):
            request_for(tmp_path / "c", package="flash-attn", **settings)


def binding_keys(source, tmp_path, *interpreters):
    requests = (request_for(tmp_path / "c", source, each, kernels="demo") for each in interpreters)
    return [tuple(pieces_of(request)["binding"].key.items()) for request in requests]


def test_the_stable_api_makes_one_binding_and_the_other_one_for_each(hopper, torch, tmp_path):
    alike = [torch, replace(torch, torch="2.9.0+cu128", cuda="12.8", python="313")]
    others = [replace(torch, torch=version) for version in ("2.8.0", "2.9.0a0+git1234567")]
    others.append(replace(torch, abi_flags="t"))
    assert len(set(binding_keys(hopper(NEW), tmp_path, *alike))) == 1
    assert len(set(binding_keys(hopper(NEW), tmp_path, *alike, *others))) == 4
    assert len(set(binding_keys(hopper(OLD), tmp_path, *alike))) == 2


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("setup.py", "-DTORCH_STABLE_ONLY", "-DTORCH_TARGET_VERSION=0x020a000000000000"),
        ("setup.py", '"flash_api_stable.cpp"', '"flash_api.cpp"'),
        ("setup.py", '"flash_fwd_combine.cu"', '"flash_fwd_combine.cu", "./own.cpp"'),
        ("flash_api.cpp", r'm\.def\("bwd', 'm.def("own() -> ()"); m.def("bwd'),
    ],
)
def test_a_fork_that_may_need_more_does_not_share_it(
    fork, torch, tmp_path, name, pattern, replacement
):
    edit(write(fork, {"hopper/own.cpp": ""}) / "hopper" / name, pattern, replacement)
    assert len(set(binding_keys(fork, tmp_path, torch, replace(torch, torch="2.9.1")))) == 2


def test_the_module_that_a_later_setup_py_writes_is_kept_and_the_source_is_not_changed(fork):
    writes = 'open("flash_attn_config.py", "w").write(f"OFF = {DISABLE_HDIM64}")\nsetup('
    edit(fork / "hopper/setup.py", r"(?m)^setup\(", writes)
    edit(fork / "hopper/setup.py", r"py_modules=\[", 'py_modules=["flash_attn_config", ')
    write(fork, {"hopper/flash_attn_config.py": "earlier", "hopper/flash_attn_3/a.py": ""})
    variables = HopperLayout(fork).python_variables
    assert variables["FA_CONFIG"] == "OFF = False"
    assert (fork / "hopper/flash_attn_config.py").read_text() == "earlier"
    assert variables["FA_MODULES"] == ["flash_attn_3/a.py", "flash_attn_interface.py"]


def test_a_manifests_facts_list_the_pieces_in_little_space(fork):
    folder = fork / "hopper/instantiations"
    (folder / "flash_fwd_hdim96_bf16_sm90.cu").rename(folder / "flash_fwd_hdim96_bf16_sink_sm90.cu")
    sink = '"instantiations/flash_fwd_hdim96_bf16_sink_sm90.cu", '
    edit(fork / "hopper/setup.py", '"flash_fwd_combine.cu"', rf"{sink}\g<0>")
    inventory = HopperLayout(fork).inventory
    assert HopperInventory.from_facts(inventory.facts()) == inventory
    assert len(str(inventory.facts())) < 1500
    assert "fwd-hdim96-bf16-sink" in {kind.name for kind, _ in inventory.kernels}
    hostile = f"sm_80 {'fwd-hdim64-fp16,' * 30_000} {'-a,../x,' * 30_000}"
    assert {kind.name for kind, _ in HopperInventory.from_facts({"kernels": hostile}).kernels} == {
        "fwd-hdim64-fp16-a"
    }


@pytest.mark.parametrize(
    ("removed", "said"),
    [
        ("hopper", "there is no hopper/flash.h"),
        ("hopper/instantiations", "if the source generates them"),
        ("hopper/flash_prepare_scheduler.cu", "from release 2.8.0 on"),
        ("csrc/cutlass", "git submodule update --init csrc/cutlass"),
    ],
)
def test_a_source_that_lacks_something_is_told_what(fork, tmp_path, removed, said):
    (fork / removed).rename(tmp_path / "removed")
    with pytest.raises(UsageError, match=re.escape(said)):
        contents(request_for(tmp_path / "cache", fork))


def keys_of(fork, tmp_path, torch):
    pieces = pieces_of(request_for(tmp_path / "c", fork, torch, kernels="demo"))
    return {label: piece.key for label, piece in pieces.items()}


@pytest.mark.parametrize(
    ("pattern", "replacement", "voided"),
    [
        ('"--use_fast_math",', "", COMPILED),
        ('"-DNDEBUG",', '"-DNDEBUG", "-DOWN",', COMPILED),
        (r'"cxx": \[', '"cxx": ["-DOWN", ', {"binding"}),
        (r"\$cuda_cflags", "$cuda_cflags -DIN_THE_NINJA_FILE", COMPILED),
        ('"-lineinfo",', "", set()),
    ],
)
def test_a_forks_own_flags_are_in_its_keys(fork, tmp_path, torch, pattern, replacement, voided):
    before = keys_of(fork, tmp_path, torch)
    edit(fork / "hopper/setup.py", pattern, replacement)
    after = keys_of(fork, tmp_path, torch)
    assert {label for label in after if after[label] != before[label]} == voided & after.keys()


def test_a_variable_that_adds_a_flag_counts_and_one_that_leaves_features_out_is_noted(
    fork, tmp_path, torch, monkeypatch, capsys
):
    before = keys_of(fork, tmp_path, torch)
    monkeypatch.setenv("FLASH_ATTENTION_DISABLE_FP16", "TRUE")
    assert keys_of(fork, tmp_path, torch) == before
    assert "FLASH_ATTENTION_DISABLE_FP16 has no effect" in capsys.readouterr().err
    monkeypatch.setenv("FLASH_ATTENTION_ENABLE_VCOLMAJOR", "TRUE")
    assert keys_of(fork, tmp_path, torch)["scheduler-sm90a"] != before["scheduler-sm90a"]


def test_a_hit_on_a_release_minds_that_variable_with_no_source(tmp_path, monkeypatch):
    request = request_for(tmp_path, "2.8.3")
    stored = SimpleNamespace(key={}, source=Origin(request.source.revision, None, {}))
    assert request.is_of_this_revision(stored, {})
    monkeypatch.setenv("FLASH_ATTENTION_ENABLE_VCOLMAJOR", "TRUE")
    assert not request.is_of_this_revision(stored, {}) and not request.source.at_hand()


def test_a_fork_with_its_own_cmake_project_is_led_to_that(fork):
    edit(fork / "hopper/setup.py", r'f"\{PACKAGE_NAME\}\._C"', '"flash_attn_3_cuda"')
    with pytest.raises(
        UsageError, match=r"(?s)builds flash_attn_3_cuda.*fa_cache_external_project"
    ):
        HopperLayout(write(fork, {"CMakeLists.txt": ""}))
