"""The wheel that upstream publishes for exactly this environment, if it has one that works."""

from __future__ import annotations

import shutil
import zipfile
import zlib
from pathlib import Path

from fa_cache.artifact import binary
from fa_cache.config.settings import RELEASE
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.session import Session
from fa_cache.stores.base import AbsentError
from fa_cache.stores.transfer import stream
from fa_cache.util import console, files, tarball
from fa_cache.util.errors import DamagedError, FaCacheError, describe_os_error
from fa_cache.wheels.install import check_import
from fa_cache.wheels.interpreter import Interpreter


def wheel_name(version: str, interpreter: Interpreter, machine: str) -> str:
    """As upstream's setup.py guesses it."""
    label = f"cu{interpreter.cuda.partition('.')[0]}torch{interpreter.torch_minor}"
    label += f"cxx11abi{str(interpreter.cxx11_abi).upper()}"
    return (
        f"flash_attn-{version}+{label}-cp{interpreter.python}-{interpreter.abi}-linux_{machine}.whl"
    )


def _check(wheel: Path, request: FlashRequest, interpreter: Interpreter) -> None:
    unpacked = wheel.parent / "unpacked"
    try:
        with zipfile.ZipFile(wheel) as archive:
            if sum(member.file_size for member in archive.infolist()) > tarball.MAX_UNPACKED:
                raise DamagedError("it unpacks to more than any wheel should")
            archive.extractall(unpacked)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise DamagedError(f"it is not a whole wheel ({error})") from None
    held = {arch for archs in binary.inspect(unpacked).archs.values() for arch in archs}
    if lacking := [str(arch) for arch in request.archs if str(arch) not in held]:
        raise DamagedError(f"it has no kernels for {', '.join(lacking)}")
    check_import(interpreter, unpacked)


def try_wheel(
    request: FlashRequest, interpreter: Interpreter, session: Session, out: Path
) -> Path | None:
    release = RELEASE.fullmatch(session.settings.source)
    if not release or session.keys:
        why = (
            "they are unsigned, and trusted-keys is set" if release else "the source is no release"
        )
        console.say(f"not trying upstream's wheels: {why}")
        return None
    name = wheel_name(release[1], interpreter, request.host.machine)
    store = session.open(session.settings.upstream_url).store
    with files.temporary(session.local.scratch) as work:
        try:
            work.mkdir()
            console.say(f"trying upstream's {name}")
            with (work / name).open("wb") as file:
                file.writelines(stream(store, f"v{release[1]}/{name}", tarball.MAX_UNPACKED))
            _check(work / name, request, interpreter)
        except AbsentError:
            console.say("upstream has no such wheel")
            return None
        except (FaCacheError, OSError) as error:
            cause = describe_os_error(error) if isinstance(error, OSError) else error.cause
            console.warn(f"not using upstream's wheel: {cause}")
            return None
        with files.temporary(out) as draft:
            shutil.move(work / name, draft)
            draft.replace(out / name)
    return out / name
