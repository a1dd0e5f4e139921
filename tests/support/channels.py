"""A conda channel of real kernels, packed as the feedstock packs them, with its real recipe."""

import hashlib
import io
import json
import struct
import sys
import tarfile
import zipfile

import zstandard

from fa_cache.artifact import cubin, gpu_code, pe
from fa_cache.artifact.package_reader import recipe_in
from fa_cache.artifact.reader import Reader
from fa_cache.recipes.flash_attention.kernel_names import shape_of
from fa_cache.recipes.shared.sources import RELEASES
from support.cubins import MODULE, module_of
from support.machine import run

OLD = "2.7.4.post1"
_INDEX = """
import asyncio, os, sys, rattler.index
asyncio.run(rattler.index.index_fs(sys.argv[1], write_shards=True))
os._exit(0)
"""


def recipe_for(package, release):
    """The recipe in the feedstock's real `package` of 2.8.3, as it would be for `release`."""
    sha256 = RELEASES["2.8.3"].sha256, RELEASES[release].sha256
    return {
        name: text.replace(*sha256).replace("flash_attn-2.8.3", f"flash_attn-{release}")
        for name, text in recipe_in(package).items()
    }


def edited(recipe, name, old, new):
    assert old in recipe[name]
    return recipe | {name: recipe[name].replace(old, new, 1)}


def _tar(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for name, content in members.items():
            about = tarfile.TarInfo(name)
            about.size = len(content)
            tar.addfile(about, io.BytesIO(content))
    return zstandard.compress(data.getvalue(), 1)


class Channel:
    """The folder `conda-forge` in `root`, with a plain index of what has been added."""

    def __init__(self, root):
        self.folder, self.records = root / "conda-forge", {}
        (self.folder / "linux-64").mkdir(parents=True)
        self.write_index()

    def write_index(self):
        document = {"info": {"subdir": "linux-64"}, "packages.conda": self.records}
        (self.folder / "linux-64/repodata.json").write_text(json.dumps(document))

    def shard(self):
        """Has rattler index it again, and leaves only the sharded index."""
        run(sys.executable, "-c", _INDEX, self.folder)
        for path in self.folder.glob("*/repodata*.json*"):
            path.unlink()

    def add(self, module, recipe, release, cuda, build="py312h1234567_0", parts=("pkg", "info")):
        """Packs the library `module`, and returns the package's path."""
        version, major = ".".join(release.split(".")[:3]), int(cuda.partition(".")[0])
        stem, site = f"flash-attn-{version}-{build}", "lib/python3.12/site-packages"
        record = {"name": "flash-attn", "version": version, "build": build, "subdir": "linux-64"}
        record["build_number"] = int(build.rpartition("_")[2])
        record["depends"] = [f"cuda-version >={cuda},<{major + 1}", "einops"]
        info = {f"info/recipe/{name}": text.encode() for name, text in recipe.items()}
        members = {
            "pkg": {
                f"{site}/{MODULE}": module.read_bytes(),
                f"{site}/flash_attn-{release}.dist-info/METADATA": b"",
            },
            "info": {"info/index.json": json.dumps(record).encode(), **info},
        }
        path = self.folder / f"linux-64/{stem}.conda"
        with zipfile.ZipFile(path, "w") as package:
            package.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
            for part in parts:
                package.writestr(f"{part}-{stem}.tar.zst", _tar(members[part]))
        data = path.read_bytes()
        self.records[path.name] = record | {
            "size": len(data),
            "sha256": hashlib.sha256(data).hexdigest(),
        }
        self.write_index()
        return path


def _fatbins(section):
    """Each fatbin in a section, less the padding between them."""
    at = 0
    while (at := section.find(struct.pack("<IHH", 0xBA55ED50, 1, 16), at)) >= 0:
        end = at + 16 + struct.unpack_from("<Q", section, at + 8)[0]
        yield section[at:end]
        at = end


def _shape(fatbin):
    found = gpu_code.cubins(Reader(io.BytesIO(fatbin)), 0, len(fatbin), ["sm_80"])
    return next((shape_of(name) for _, code in found for name in cubin.kernels_in(code)), None)


def old_module(folder, shapes):
    """A library of 2.7.4's kernels from CUDA 12.6, for sm_80 and sm_90a, with no ALiBi or softcap.

    They are those in xformers' wheel for Windows that have one of these `shapes`.
    """
    options = ["--no-deps", "--platform=win_amd64", "--python-version=3.11", f"--dest={folder}"]
    run(sys.executable, "-m", "pip", "download", *options, "xformers==0.0.30")
    (wheel,) = folder.glob("xformers-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        library = archive.read("xformers/_C_flashattention.pyd")
    wheel.unlink()
    _, sections = pe.read(Reader(io.BytesIO(library)))
    (section,) = (library[at : at + size] for name, at, size in sections if name == ".nv_fatb")
    return module_of(b"".join(f for f in _fatbins(section) if _shape(f) in shapes), folder)
