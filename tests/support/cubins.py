"""Compares cubins, and packages them as someone else would."""

import hashlib
import zipfile

from elftools.elf.elffile import ELFFile

from fa_cache.target.toolkit import choose_toolkit
from support.machine import run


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


def wheel_of(cubins, path, version="2.8.3", arch=90):
    """Writes a wheel whose extension holds real cubins, in compressed fatbins."""
    work = path.parent / f"{path.name}.parts"
    work.mkdir(parents=True)
    fatbinary, fatbins = choose_toolkit("cuda", ()).root / "bin/fatbinary", b""
    for cubin in cubins:
        image = f"--image3=kind=elf,sm={arch},file={cubin}"
        run(fatbinary, f"--create={work}/one", "-64", "--compress-all", image)
        fatbins += (work / "one").read_bytes()
    (work / "all").write_bytes(fatbins)
    run("cc", "-shared", "-x", "c", "/dev/null", "-o", work / "module")
    run("objcopy", f"--add-section=.nv_fatbin={work}/all", work / "module")
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.write(work / "module", "flash_attn_2_cuda.cpython-312-x86_64-linux-gnu.so")
        wheel.writestr(f"flash_attn-{version}.dist-info/METADATA", "")
    return path
