"""Compares cubins, and packages them as someone else would."""

import hashlib
import zipfile

from elftools.elf.elffile import ELFFile

from fa_cache.target.toolkit import choose_toolkit
from support.machine import run

MODULE = "flash_attn_2_cuda.cpython-312-x86_64-linux-gnu.so"


def machine_code(path):
    """A hash of each kernel's instructions, by its name."""
    with path.open("rb") as file:
        found = {
            section.name.removeprefix(".text."): hashlib.sha256(section.data()).hexdigest()
            for section in ELFFile(file).iter_sections()
            if section.name.startswith(".text.")
        }
    assert found
    return found


def fatbins_of(cubins, work, arch=90):
    """Real cubins as nvcc would embed them, compressed."""
    work.mkdir(parents=True, exist_ok=True)
    fatbinary, fatbins = choose_toolkit("cuda", ()).root / "bin/fatbinary", b""
    for cubin in cubins:
        image = f"--image3=kind=elf,sm={arch},file={cubin}"
        run(fatbinary, f"--create={work}/one", "-64", "--compress-all", image)
        fatbins += (work / "one").read_bytes()
    return fatbins


def module_of(fatbins, work):
    """Writes a Linux library that holds these fatbins."""
    (work / "all").write_bytes(fatbins)
    run("cc", "-shared", "-x", "c", "/dev/null", "-o", work / "module")
    run("objcopy", f"--add-section=.nv_fatbin={work}/all", work / "module")
    return work / "module"


def wheel_of(cubins, path, version="2.8.3", arch=90):
    """Writes a wheel whose extension holds real cubins."""
    work = path.parent / f"{path.name}.parts"
    module = module_of(fatbins_of(cubins, work, arch), work)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.write(module, MODULE)
        wheel.writestr(f"flash_attn-{version}.dist-info/METADATA", "")
    return path
