"""Starts the engine for CMake or a first call, from a wheel or from a vendored checkout.

If this Python lacks the engine's dependencies, they go into a folder of the user's cache. Nothing
is ever installed into the Python's own environment. A project's sdist gets them in the same way.
"""

from __future__ import annotations

import gc
import hashlib
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
IN_WHEEL = (HERE.parent.parent / "__init__.py").is_file()
PACKAGE = HERE.parent.parent if IN_WHEEL else HERE.parent.parent / "python" / "fa_cache"
# What only an import of prebuilt kernels needs, by module. These are large, so a hit goes without.
LATE = {"lz4": "lz4", "rattler": "py-rattler", "yaml": "pyyaml"}


def is_for_cmake() -> bool:
    """Whether the arguments name a file in a build folder, and CMake is known to be there."""
    return __name__ == "__main__" and sys.argv[1] != "first-call"


def has_cmake() -> bool:
    from fa_cache.util.programs import output_or_none

    found = re.search(r"(\d+)\.(\d+)", output_or_none(["cmake", "--version"]) or "")
    return bool(found and (int(found[1]), int(found[2])) >= (3, 25))


def requirements() -> list[str]:
    text = os.environ.get("_FA_CACHE_REQUIREMENTS") or (HERE / "requirements.txt").read_text()
    needless = ["cmake", "shtab", *LATE.values(), *(["ninja"] if shutil.which("ninja") else [])]
    needless += ["tomli"] if sys.version_info >= (3, 11) else []
    lines = [line.partition(";")[0] for line in text.splitlines()]
    return [line for line in lines if line.partition(">=")[0] not in needless]


def is_met(requirement: str) -> bool:
    from importlib import metadata

    def numbers(version: str) -> list[int]:
        return [int(part) for part in version.split(".")[:2] if part.isdigit()]

    name, _, lowest = requirement.partition(">=")
    try:
        return numbers(metadata.version(name)) >= numbers(lowest)
    except metadata.PackageNotFoundError:
        return False


def private_folders(wanted: list[str]) -> list[Path]:
    """Where `wanted` may be kept: in the cache, or if that cannot be used, in the build folder."""
    from fa_cache.util.files import personal_folder

    get = os.environ.get
    home = get("XDG_CACHE_HOME") or get("LOCALAPPDATA") or os.path.expanduser("~/.cache")  # noqa: PTH111
    cache = Path(get("FA_CACHE_DIR") or Path(home, "fa-cache"))
    identity = repr((wanted, sysconfig.get_config_var("EXT_SUFFIX"))).encode()
    name = f"engine-{hashlib.sha256(identity).hexdigest()[:12]}"
    fallback = Path(sys.argv[2]).parent if is_for_cmake() else personal_folder("engine")
    has_no_home = cache.parts[:1] == ("~",)
    return [fallback / name] if has_no_home else [cache.absolute() / name, fallback / name]


def how_to_do_without() -> str:
    if is_for_cmake():
        return "set FA_CACHE_PYTHON to a Python that has fa-cache, or use a LOCK_FILE"
    return "install fa-cache" if __name__ == "__main__" else "turn build isolation on"


def install(wanted: list[str], folder: Path) -> None:
    from fa_cache.pypi.installer import installer_for
    from fa_cache.util.errors import FaCacheError
    from fa_cache.util.programs import output_or_none
    from fa_cache.util.redaction import printable

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".tmp-") as scratch:
        print(f"fa-cache: installing the engine's dependencies into {folder}", file=sys.stderr)
        installer = installer_for(sys.executable)
        if not installer:  # but a new environment gets a pip
            output_or_none([sys.executable, "-m", "venv", f"{scratch}/venv"])
            folder_of_programs = "Scripts" if os.name == "nt" else "bin"
            installer = installer_for(f"{scratch}/venv/{folder_of_programs}/python")
        draft = Path(scratch, "site")
        try:
            if not installer:
                raise FaCacheError(f"{sys.executable} has no pip, and uv is not on PATH")
            installer.env.update(PIP_USER="0", PIP_REQUIRE_VIRTUALENV="0")
            installer.install("--target", draft, *wanted)
        except FaCacheError as error:
            cause = f"cannot install the engine's dependencies: {printable(error.cause)}"
            raise FaCacheError(cause, how_to_do_without()) from None
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # if it is, another configure was quicker
                raise


def install_in_either(wanted: list[str], folder: Path, fallback: Path | None = None) -> Path:
    """Installs `wanted` in `folder`, or if that is unusable or too small, in `fallback`."""
    from fa_cache.local.health import examine
    from fa_cache.util.errors import FaCacheError

    if fallback:
        if not any(examine(folder.parent)):
            with suppress(FaCacheError, OSError):  # any other fault is met again, and reported
                install(wanted, folder)
                return folder
        print(f"fa-cache: warning: nothing can be installed in {folder.parent}", file=sys.stderr)
    install(wanted, fallback or folder)
    return fallback or folder


def load_package() -> bool:
    """Imports this copy of the package, and nothing else from the folder that it is in.

    Says whether that is the copy installed for this Python, which then has its dependencies.
    """
    installed = importlib.util.find_spec("fa_cache")
    spec = importlib.util.spec_from_file_location("fa_cache", PACKAGE / "__init__.py")
    assert spec and spec.loader
    sys.modules["fa_cache"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["fa_cache"])
    return bool(installed and Path(installed.origin or "").resolve().parent == PACKAGE)


def provide(wanted: list[str]) -> None:
    """Makes the requirements `wanted` importable, if they are not."""
    folders = private_folders(wanted)
    folder = next((each for each in folders if os.access(each, os.R_OK | os.X_OK)), None)
    if folder is None:
        if all(map(is_met, wanted)):
            return
        folder = install_in_either(wanted, *folders)
    sys.path.insert(0, str(folder))
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", ""), str(folder / "bin")])


def is_imported_by_us() -> bool:
    """Whether the import under way is fa-cache's own, and no library's try at an optional one."""
    from traceback import walk_stack

    packages = (frame.f_globals["__name__"].partition(".")[0] for frame, _ in walk_stack(None))
    machinery = ("__main__", "importlib", "_frozen_importlib")
    return next((each for each in packages if each not in machinery), "") == "fa_cache"


class LateInstaller:
    """An import hook that provides the `LATE` requirements, or a store's, when they are needed."""

    def __init__(self) -> None:
        from fa_cache.stores import SCHEMES

        lines = (HERE / "requirements.txt").read_text().splitlines()
        late = [line for line in lines if line.partition(">=")[0] in LATE.values()]
        self.by_module = dict.fromkeys(LATE, late)
        self.by_module["cmake"] = [line for line in lines if line.startswith("cmake")]
        for needed in (scheme.requirements for scheme in SCHEMES.values()):
            if needed and needed[0] not in lines:
                self.by_module[needed[0].partition(">=")[0]] = list(needed)

    def find_spec(self, name: str, *_: object) -> None:
        if (
            name in self.by_module
            and is_imported_by_us()
            and not (name == "cmake" and (is_for_cmake() or has_cmake()))
        ):
            provide(self.by_module[name])


def provide_dependencies() -> None:
    from fa_cache.util.errors import FaCacheError

    try:
        provide(requirements())
    except (FaCacheError, OSError) as error:
        sys.exit(f"fa-cache: error: {error}")
    sys.meta_path.insert(0, LateInstaller())


def main() -> int:
    gc.disable()  # importing is most of a hit, and it makes no garbage
    if not load_package():
        provide_dependencies()
    from fa_cache.cli import cmake

    gc.freeze()
    gc.enable()
    return cmake.main(sys.argv[1:])


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # taking the interpreter apart would be a twentieth of a hit
