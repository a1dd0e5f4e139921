"""The wheel that upstream publishes for exactly this environment, if it has one that works."""

from __future__ import annotations

from pathlib import Path

from fa_cache.artifact import binary
from fa_cache.config.values import RELEASE
from fa_cache.pytorch.environment import probe
from fa_cache.pytorch.interpreter import Environment, Interpreter
from fa_cache.recipes.base import PackageRequest
from fa_cache.session import Session
from fa_cache.stores.base import AbsentError
from fa_cache.stores.transfer import stream
from fa_cache.util import log, tarball
from fa_cache.util.errors import DamagedError, FaCacheError, describe_error
from fa_cache.wheels.import_checks import check_import
from fa_cache.wheels.wheel import Wheel


def _check(unpacked: Path, request: PackageRequest, interpreter: Interpreter) -> None:
    found = binary.inspect(unpacked)
    held = set(found.cubins.values()).union(*found.archs.values())
    if lacking := [str(arch) for arch in request.archs if str(arch) not in held]:
        raise DamagedError(f"it has no kernels for {', '.join(lacking)}")
    check_import(request.wheel, interpreter.executable, unpacked)


def try_wheel(
    request: PackageRequest, environment: Environment, session: Session, scratch: Path
) -> Wheel | None:
    """Downloads it into the new folder `scratch`. If there is none that works, says why."""
    if not request.wheel.upstream_path:
        log.say(f"not trying upstream's wheels: it publishes none of {request.wheel.name}")
        return None
    if not environment.cuda:
        log.say("not trying upstream's wheels: each is for one CUDA PyTorch, and none is installed")
        return None
    release = RELEASE.fullmatch(session.settings.source)
    if not release or session.keys:
        why = (
            "they are unsigned, and trusted-keys is set" if release else "the source is no release"
        )
        log.say(f"not trying upstream's wheels: {why}")
        return None
    interpreter = request.interpreter or probe(environment)
    path = request.wheel.upstream_path(release[1], interpreter, request.host.machine)
    name = path.rpartition("/")[2]
    store = session.open_site(session.settings.upstream_url)
    archive, unpacked = scratch / name, scratch / "upstream"
    try:
        scratch.mkdir()
        log.say(f"trying upstream's {name}")
        with archive.open("wb") as file:
            file.writelines(stream(store, path, tarball.MAX_UNPACKED))
        wheel = Wheel.unpack(archive, unpacked)
        _check(unpacked, request, interpreter)
        return wheel
    except AbsentError:
        log.say("upstream has no such wheel")
    except (FaCacheError, OSError) as error:
        log.warn(f"not using upstream's wheel: {describe_error(error)}")
    return None
