"""A store's wheels, and the indexes through which plain pip and uv get them."""

import os
import re
import shutil
import sys
from itertools import count

import pytest

from fa_cache.stores import open_store
from fa_cache.wheels.index import write_indexes
from support.projects import write

NAME = "flash_attn-2.8.3-cp310-abi3-manylinux_2_17_x86_64.whl"


@pytest.mark.parametrize(("installer", "group"), [("pip", ""), ("uv", "/cu130-torch2.14.1")])
def test_a_published_wheel_installs_over_http(machine, built, torch, serve, installer, group):
    store = shutil.copytree(built.flags[-1], machine.root / "store")
    machine.cli("wheel", *built.flags, "--stores", store, "--python", torch.executable, "--publish")
    url = serve(store).url
    indexes = machine.cli("index", store, "--url", url, "--json").json["simple_indexes"]
    assert indexes == [f"{url}/simple{each}" for each in ("", "/cu130-torch2.14.1", "/sm80")]

    python, _ = machine.environment_with_torch()
    tool = {
        "pip": ["pip", "--isolated", "--python", python, "install"],
        "uv": ["uv", "pip", "install", "--python", python],
    }
    machine.set(PIP_CONFIG_FILE=os.devnull, UV_NO_CACHE=1)
    index = ["--no-deps", "--index-url", f"{url}/simple{group}"]
    machine.run(sys.executable, "-m", *tool[installer], "flash-attn", *index)
    machine.run(python, "-c", "import flash_attn")


def test_a_releases_index_keeps_its_wheel_and_its_address(machine, native, imported, built, torch):
    store = shutil.copytree(native.flags[-1], machine.root / "store")
    before = {path: path.read_bytes() for path in store.glob("simple/**/index.html")}
    machine.cli("index", store)
    assert before and {path: path.read_bytes() for path in store.glob("simple/**/*.html")} == before

    stores = f"{store},{imported.store},{built.flags[-1]}"
    flags = ["--archs=90", "--kernels=demo", "--stores", stores, "--python", torch.executable]
    machine.cli("wheel", *flags, "--publish")
    assert "which lacks fwd-hdim64-fp16-sm80" in machine.cli("index", store).err
    assert {path: path.read_bytes() for path in before} == before


def test_a_wheel_with_other_kernels_does_not_take_an_earlier_ones_place(machine, imported, built):
    store = shutil.copytree(imported.store, machine.root / "store")
    machine.cli("copy", built.flags[-1], store)

    def publish(archs):
        flags = ["--archs", archs, "--kernels", "demo", "--stores", store, "--publish"]
        machine.cli("wheel", *flags)
        said = machine.cli("index", store).err
        page = (store / "simple/flash-attn/index.html").read_text()
        return re.findall(r"wheels/([^/]+)/", page), said

    assert publish("80") == (["sm80"], "")
    offered, said = publish("90")
    assert offered == ["sm80"] and "which lacks fwd-hdim64-fp16-sm80" in said
    assert "wheels/sm90/" in (store / "simple/sm90/flash-attn/index.html").read_text()
    assert publish("80,90")[0] == ["sm80-sm90"]


@pytest.mark.parametrize(
    ("name", "kernels", "offered"),
    [
        (NAME, '["a", "b"]', [1]),
        (NAME, '["b"]', [0]),
        (NAME, "damaged", [0]),
        (NAME.replace("2_17", "2_34"), '["b"]', [0]),
        (NAME.replace("2_17", "2_34"), '["a"]', [0, 1]),
        (NAME.replace("2_17", "2_5"), '["a"]', [1]),
        (NAME.replace("cp310-abi3", "cp313-cp313"), '["b"]', [0]),
        (NAME.replace("cp310-abi3", "cp313-cp313"), '["a"]', [0, 1]),
        (NAME.replace("cp310-abi3", "cp313-cp313t"), '["b"]', [0, 1]),
        (NAME.replace("2.8.3", "2.8.4"), '["b"]', [0, 1]),
        (NAME.replace("x86_64", "aarch64"), '["b"]', [0, 1]),
    ],
)
def test_which_of_two_wheels_are_offered(tmp_path, name, kernels, offered):
    for number, (wheel, listed) in zip(count(), [(NAME, '["a"]'), (name, kernels)]):
        folder = tmp_path / f"v1/wheels/sm80/{'0' * 16}-{str(number) * 64}"
        os.utime(write(folder, {wheel: "", "kernels.json": listed}) / wheel, (number, number))
    found = write_indexes(open_store(str(tmp_path), 1))["simple"]
    assert [int(wheel.sha256[0]) for wheel in found] == offered
