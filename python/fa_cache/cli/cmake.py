"""The engine's side of the CMake module. Not a public interface."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from fa_cache.cli.guard import run_guarded
from fa_cache.engine import provide
from fa_cache.engine.call import Call, call_from_cmake, saved_call
from fa_cache.engine.tree import open_tree
from fa_cache.recipes import request_for
from fa_cache.session import open_session
from fa_cache.util import files, log
from fa_cache.util.programs import cmake_set
from fa_cache.util.redaction import printable


def _recall_environment(call: Call) -> None:
    """Sets the variables that detail/environment.cmake remembered of the first configure."""
    folder = Path(call.variables["CMAKE_BINARY_DIR"], "CMakeFiles", "fa-cache-environment")
    for path in folder.glob("*"):
        os.environ.setdefault(path.name, os.fsdecode(path.read_bytes()))


def configure(folder: Path) -> None:
    """Installs a hit, or saves the call for `build`. Writes the outcome to result.cmake."""
    call = call_from_cmake(folder)
    _recall_environment(call)
    settings = call.settings()
    session = open_session(settings, folder / "cache")
    request = request_for(call, session)
    call.pin(settings, request).save(folder)
    with open_tree(folder / "install") as tree:
        plan = provide.gather(request, session, tree, keep_installed=True)
        provide.import_missing(plan, session, tree)
        provide.announce(plan, session)
        if plan.missing:
            request.source.tree  # noqa: B018  (fetched now, so that building needs no network)
            (folder / "request.json").touch()  # the ExternalProject depends on it
            provide.trim_cache(plan, session)
        else:
            provide.install(plan, session, tree)
    # A folder that holds the build changes with it, and a list cannot hold every name.
    watched = [
        path
        for path in (*request.watched(), *settings.files)
        if path not in folder.parents and not set("[];") & set(str(path))
    ]
    result = cmake_set("hit", "TRUE" if len(plan.manifests) == len(plan.pieces) else "FALSE")
    result += cmake_set("compile", "TRUE" if plan.missing else "FALSE")
    files.write_if_changed(folder / "result.cmake", result + cmake_set("watched", watched))


def build(folder: Path) -> None:
    """Compiles what a saved call lacks, with no request to any store."""
    call = saved_call(folder)
    session = open_session(call.settings(), folder / "cache").offline()
    with log.quiet():  # configuring has said it all
        request = request_for(call, session)
    with open_tree(folder / "install") as tree:
        plan = provide.gather(request, session, tree, keep_installed=True)
        provide.compile_missing(plan, session, tree)
        provide.install(plan, session, tree)


def publish(to_file: Path, folders: Sequence[Path]) -> int:
    from fa_cache.cli.upkeep import publish_package, tally

    failed = False
    for call in map(saved_call, folders):
        session = open_session(call.settings())
        url, outcomes = publish_package(session, to_file.read_text() or None, call.package)
        log.say(tally(url, outcomes))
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
        text = " fa-cache: " + printable(message).replace("\n", "\n ")
        files.write_if_changed(Path(first, "result.cmake"), cmake_set("error", text))

    return run_guarded(lambda: configure(Path(first)), report)
