"""The engine's side of the CMake module. Not a public interface."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from fa_cache.cli.command import run_guarded
from fa_cache.engine import calls, provide
from fa_cache.engine.tree import open_tree
from fa_cache.recipes.cmake_project.request import ProjectRequest
from fa_cache.session import open_session
from fa_cache.source.checkout import Checkout
from fa_cache.util import console, files
from fa_cache.util.programs import cmake_set


def _recall_environment(call: calls.Call) -> None:
    """What detail/environment.cmake remembered of the shell that first configured."""
    folder = Path(call.variables["CMAKE_BINARY_DIR"], "CMakeFiles", "fa-cache-environment")
    for path in folder.glob("*"):
        os.environ.setdefault(path.name, os.fsdecode(path.read_bytes()))


def configure(folder: Path) -> None:
    call = calls.handed_over(folder)
    _recall_environment(call)
    settings = call.settings()
    session = open_session(settings, folder / "cache")
    request = call.request(session)
    call.pin(settings, request).save(folder)
    with open_tree(folder / "install") as tree:
        plan = provide.look_up(request, session, tree, trust_tree=True)
        provide.announce(plan, session)
        if plan.missing:
            request.source.tree  # noqa: B018  (fetched now, so that building needs no network)
            (folder / "request.json").touch()  # the ExternalProject depends on it
        else:
            tree.commit(plan.pieces)
    provide.tidy(plan, session)
    watched = request.source.watched() if isinstance(request.source, Checkout) else []
    watched += [Path(settings.source)] if Path(settings.source).is_file() else []
    watched += [
        *settings.files,
        *(request.named_files if isinstance(request, ProjectRequest) else []),
    ]
    # A folder that holds the build changes with it, and a list cannot hold every name.
    sources = [
        path for path in watched if path not in folder.parents and not set("[];") & set(str(path))
    ]
    result = cmake_set("hit", "TRUE" if len(plan.hits) == len(plan.pieces) else "FALSE")
    result += cmake_set("compile", "TRUE" if plan.missing else "FALSE")
    files.write_if_changed(folder / "result.cmake", result + cmake_set("sources", sources))


def build(folder: Path) -> None:
    call = calls.saved(folder)
    session = open_session(call.settings(), folder / "cache").offline()
    with console.quiet():  # configuring has said it all
        request = call.request(session)
    with open_tree(folder / "install") as tree:
        plan = provide.look_up(request, session, tree, trust_tree=True)
        if plan.missing:
            provide.compile_missing(plan, session, tree)
        tree.commit(plan.pieces)
    provide.tidy(plan, session)


def publish(to_file: Path, folders: Sequence[Path]) -> int:
    from fa_cache.cli.upkeep import publish_package, tally

    failed = False
    for call in map(calls.saved, folders):
        session = open_session(call.settings())
        url, outcomes = publish_package(session, to_file.read_text() or None, call.package)
        console.say(tally(url, outcomes))
        failed |= any(outcome.action == "failed" for outcome in outcomes)
    return int(failed)


def main(argv: Sequence[str]) -> int:
    step, first, *rest = (argv[0], *filter(None, argv[1:]))
    if step == "build":
        return run_guarded(lambda: build(Path(first)))
    if step == "publish":
        return run_guarded(lambda: publish(Path(first), [Path(each) for each in rest]))

    def report(message: str) -> None:
        # CMake reflows a message's lines unless they are indented.
        text = " fa-cache: " + console.printable(message).replace("\n", "\n ")
        files.write_if_changed(Path(first, "result.cmake"), cmake_set("error", text))

    return run_guarded(lambda: configure(Path(first)), report)
