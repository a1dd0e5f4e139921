"""The commands that get the Python package for PyTorch."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from fa_cache.cli.command import (
    COMPILE_SETTINGS,
    PUBLISH_SETTINGS,
    PYTHON_HELP,
    WHEEL_SETTINGS,
    Arguments,
    Commands,
    add_command,
    show,
)
from fa_cache.cli.obtain import plan_document, with_session
from fa_cache.cli.requirements import REQUIREMENT_HELP, for_requirement
from fa_cache.pytorch.environment import check_can_run, check_is_the_users, find_environment
from fa_cache.recipes import package_recipe, wheel_recipe
from fa_cache.recipes.base import PackageRecipe
from fa_cache.recipes.installed import check_archs
from fa_cache.session import Session
from fa_cache.target.archs import present_archs
from fa_cache.target.host import check_is_for_this_platform
from fa_cache.upkeep.publisher import Publisher
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, with_fix
from fa_cache.util.locks import locked


def _is_in_a_uv_project(python: str) -> bool:
    return (Path(python).parent.parent.parent / "uv.lock").is_file()


def _warn_of_an_earlier_line(package: str) -> None:
    """pip starts to build the first requirement for a package, before it looks at any later one."""
    name = package.replace("_", "[-_.]")
    for path in filter(Path.is_file, Path().glob("*requirements*.txt")):
        if re.search(
            rf"(?mi)^(\S*/)?{name}(_[0-9a-f]{{8}}\.tar\.gz)?(?![\w-])",
            files.read_text(path, errors="replace"),
        ):
            log.warn(f"{path} already requires {package}: delete that line, or pip will use it")


def _warn_of_unserved_gpus(recipe: PackageRecipe, folder: Path) -> None:
    try:
        check_archs(recipe, folder / recipe.wheel.libraries, present_archs(), "fa-cache bundle DIR")
    except FaCacheError as error:
        log.warn(with_fix(error.cause, error))


Result = tuple[dict[str, object], object]  # as JSON, and as a line


def _for_each_requirement(
    arguments: Arguments, session: Session, work: Callable[[Arguments, Session], Result]
) -> None:
    """Does `work` for each in turn, once all have been read. Several give a list in JSON."""
    sessions = [for_requirement(each, session) for each in arguments.requirements] or [session]
    documents, lines = zip(*(work(arguments, each) for each in sessions), strict=True)
    show(arguments, documents if documents[1:] else documents[0], lines)


def _install(arguments: Arguments, session: Session) -> Result:
    from fa_cache.wheels.assemble import Packing
    from fa_cache.wheels.install import install_wheel
    from fa_cache.wheels.obtain import obtain_wheel
    from fa_cache.wheels.site_packages import site_packages

    check_is_for_this_platform(session.settings.target)
    environment = find_environment(arguments.python)
    if not arguments.python:
        check_is_the_users(environment)
    check_can_run(environment)
    python, recipe = environment.executable, wheel_recipe(session.settings)
    folder, packing = site_packages(python), Packing(stays_here=True, label="")
    bundles, lock = session.settings.bundles, f"install-{files.digest(str(folder), 12)}"
    with files.temporary(session.local.scratch) as scratch:
        wheel, plan = obtain_wheel(environment, session, scratch, packing)
        with locked(session.local.lock(lock), "another install"):
            install_wheel(
                wheel, recipe, python, folder, bundles, with_requirements=not arguments.no_deps
            )
    if bundles and isinstance(recipe, PackageRecipe):  # whose archs may be for another machine
        _warn_of_unserved_gpus(recipe, folder)
    if not environment.torch:
        log.say(f"{wheel.name} also needs a CUDA build of PyTorch, as from `pip install torch`")
    if _is_in_a_uv_project(python):
        way = "sdist" if isinstance(recipe, PackageRecipe) else "wheel"
        log.warn(f"`uv sync` may remove this: to keep it, run `fa-cache {way}` and add that file")
    document = {**plan_document(plan, session), "version": wheel.version, "python": python}
    return document, f"installed {wheel.name} {wheel.version} for {python}"


@with_session()
def install(arguments: Arguments, session: Session) -> None:
    """Install a package in a Python environment, and check that it loads."""
    _for_each_requirement(arguments, session, _install)


def _wheel(arguments: Arguments, session: Session) -> Result:
    from fa_cache.wheels import publish
    from fa_cache.wheels.assemble import Packing
    from fa_cache.wheels.obtain import write_wheel

    publisher = Publisher(session) if arguments.publish else None
    environment = find_environment(arguments.python)
    packing = Packing(label="" if arguments.no_label else None)
    path, plan = write_wheel(environment, session, arguments.out.absolute(), packing)
    if publisher:
        publisher.send(plan.manifests)
        publish.send_wheel(publisher.target.store, path, plan, environment, session.settings)
    return {**plan_document(plan, session), "wheel": path}, path


@with_session()
def wheel(arguments: Arguments, session: Session) -> None:
    """Make a package's wheel, and print its path.

    With --publish, the wheel is published too, and a failure to publish is an error.
    """
    _for_each_requirement(arguments, session, _wheel)


@with_session()
def sdist(arguments: Arguments, session: Session) -> None:
    """Write a small file that a pip, uv, Poetry or pixi project can depend on, and print its path.

    Commit it, and add it with `uv add PATH`, or with --for-pip. Installing it gets the package as
    `fa-cache install` does, with these settings, on any machine.
    """
    from fa_cache.wheels.sdist import write_sdist

    environment, out = find_environment(arguments.python), arguments.out
    made = write_sdist(environment, session, out.absolute(), has_label=not arguments.no_label)
    path = os.path.join(os.curdir, out, made.path.name)  # noqa: PTH118  (pip needs the `./`)
    if arguments.for_pip:
        _warn_of_an_earlier_line(package_recipe(session.settings.package).wheel.name)
    document = {"sdist": made.path, "version": made.version, "requirements": [path]}
    # The line is appended to a file, whose last one may have no end.
    show(arguments, document, ["", path] if arguments.for_pip else [path])


@with_session()
def bundle(arguments: Arguments, session: Session) -> None:
    """Gather all that an install needs on a machine with no network and no toolkit.

    There, `fa-cache install --stores DIR` installs the same. With kernels=on-demand, DIR also has
    the compiler for first calls.
    """
    from fa_cache.wheels.bundle import write_bundle

    folder = arguments.folder.absolute()
    plan = write_bundle(find_environment(arguments.python), session, folder)
    show(arguments, {**plan_document(plan, session), "path": folder}, [folder])


def add_commands(commands: Commands) -> None:
    for_wheels = (*COMPILE_SETTINGS, *PUBLISH_SETTINGS, *WHEEL_SETTINGS)
    parsers = [
        add_command(commands, "install", install, for_wheels),
        add_command(commands, "wheel", wheel, for_wheels),
        add_command(commands, "sdist", sdist, (*COMPILE_SETTINGS, "binding")),
        add_command(commands, "bundle", bundle, (*COMPILE_SETTINGS, "binding", "signing-key")),
    ]
    for parser in parsers[:2]:
        parser.add_argument("requirements", nargs="*", metavar="REQUIREMENT", help=REQUIREMENT_HELP)
    parsers[0].add_argument(
        "--no-deps", action="store_true", help="add no package that it requires"
    )
    parsers[3].add_argument("folder", type=Path, metavar="DIR", help="a new folder, or a bundle")
    for parser in parsers:
        parser.add_argument("--python", metavar="PATH", help=PYTHON_HELP)
    for parser, folder in zip(parsers[1:3], ("dist", "vendor"), strict=True):
        parser.add_argument(
            "--out", type=Path, metavar="DIR", default=folder, help=f"default: {folder}"
        )
        parser.add_argument(
            "--no-label",
            action="store_true",
            help="for a wheel of one PyTorch: add no +label to the version",
        )
    parsers[2].add_argument(
        "--for-pip", action="store_true", help="print the line for requirements.txt instead"
    )
