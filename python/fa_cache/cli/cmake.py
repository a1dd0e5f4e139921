"""The engine's side of the CMake module. Not a public interface."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import starmap
from pathlib import Path

from fa_cache.cli.guard import run_guarded
from fa_cache.engine import provide
from fa_cache.engine.call import Call, call_from_cmake, saved_call
from fa_cache.engine.tree import Tree, open_tree
from fa_cache.lookup import explain
from fa_cache.lookup.plan import INSTALLED, Plan
from fa_cache.model.observations import Observed
from fa_cache.recipes import request_for
from fa_cache.session import open_session
from fa_cache.util import files, log
from fa_cache.util.programs import cmake_set
from fa_cache.util.redaction import printable

# What CMake has been told to watch, and to expect of a build. It watches this file too.
_DECLARED = "declared.json"


def _recall_environment(call: Call) -> None:
    """Sets the variables that detail/environment.cmake remembered of the first configure."""
    folder = Path(call.variables["CMAKE_BINARY_DIR"], "CMakeFiles", "fa-cache-environment")
    for path in folder.glob("*"):
        os.environ.setdefault(path.name, os.fsdecode(path.read_bytes()))


def _listable(paths: Iterable[Path], folder: Path) -> list[Path]:
    """A folder that holds the build changes with it, and a list cannot hold every name."""
    return [p for p in paths if p not in folder.parents and not set("[];") & set(str(p))]


def _observed(plan: Plan, tree: Tree) -> Observed:
    return {asked: found for p in plan.pieces for asked, found in tree.observed(p).items()}


def _waits_for_its_files(plan: Plan) -> bool:
    """Whether a miss may become a hit once the parent has built the call's DEPENDS."""
    candidates = (each for piece in plan.missing for each in plan.rejected.get(piece, ()))
    return plan.request.waits_for_targets and any(
        each.fails_only_on_observations for each in candidates
    )


def configure(folder: Path) -> None:
    """Installs a hit, or saves the call for `build`. Writes the outcome to result.cmake."""
    call = call_from_cmake(folder)
    _recall_environment(call)
    settings = call.settings()
    session = open_session(settings, folder / "cache")
    request = request_for(call, session)
    call.pin(settings, request).save(folder)
    with open_tree(folder / "install", request.locate) as tree:
        plan = provide.gather(request, session, tree, keep_installed=True)
        if _waits_for_its_files(plan):
            log.say(f"{explain.title(request)} is looked up again once its DEPENDS are built")
        else:
            provide.import_missing(plan, session, tree)
            provide.announce(plan, session)
        if plan.missing:
            request.source.tree  # noqa: B018  (fetched now, so that building needs no network)
            (folder / "request.json").touch()  # the ExternalProject depends on it
            provide.trim_cache(plan, session)
        else:
            provide.install(plan, session, tree)
        observed, outputs = _observed(plan, tree), _listable(tree.installed_files(), folder)
    watched = _listable([*request.watched(observed), *settings.files], folder)
    checks_again = request.waits_for_targets and bool(plan.missing or request.files_read(observed))
    declared = {"watched": watched, "outputs": outputs}
    files.write_if_changed(folder / _DECLARED, json.dumps(declared, default=str))
    result = {
        "hit": "TRUE" if len(plan.manifests) == len(plan.pieces) else "FALSE",
        "step": "always" if checks_again else "once" if plan.missing else "",
        "watched": [*watched, folder / _DECLARED],
        "outputs": outputs,
    }
    files.write_if_changed(folder / "result.cmake", "".join(starmap(cmake_set, result.items())))


def _configure_again_if_needed(folder: Path, plan: Plan, tree: Tree) -> None:
    """Has the next build configure again, if this one has read or installed what CMake lacks."""
    request, path = plan.request, folder / _DECLARED
    with suppress(OSError, ValueError):
        declared = {
            name: set(map(Path, each)) for name, each in json.loads(path.read_bytes()).items()
        }
        outputs = set(_listable(tree.installed_files(), folder))
        if request.waits_for_targets:
            is_complete = outputs == declared["outputs"]
        else:
            read = _listable(request.files_read(_observed(plan, tree)), folder)
            is_complete = outputs >= declared["outputs"] and declared["watched"].issuperset(read)
        if not is_complete:
            path.touch()


def build(folder: Path) -> None:
    """Compiles what a saved call lacks. Only a call with DEPENDS asks the stores again."""
    call = saved_call(folder)
    session = open_session(call.settings(), folder / "cache")
    with log.quiet():  # configuring has said it all
        request = request_for(call, session)
    session = session if request.waits_for_targets else session.offline()
    with open_tree(folder / "install", request.locate) as tree:
        plan = provide.gather(request, session, tree, keep_installed=True)
        is_unchanged = not plan.missing and set(plan.origins.values()) <= {INSTALLED}
        if request.waits_for_targets and not is_unchanged:
            provide.announce(plan, session)
        provide.compile_missing(plan, session, tree)
        provide.install(plan, session, tree)
        _configure_again_if_needed(folder, plan, tree)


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
    if step == "first-call":
        from fa_cache.cli import first_call

        return first_call.main(argv[1:])
    if step == "build":
        return run_guarded(lambda: build(Path(first)))
    if step == "publish":
        return run_guarded(lambda: publish(Path(first), [Path(each) for each in rest]))

    def report(message: str) -> None:
        # CMake reflows a message's lines unless they are indented.
        text = " fa-cache: " + printable(message).replace("\n", "\n ")
        files.write_if_changed(Path(first, "result.cmake"), cmake_set("error", text))

    return run_guarded(lambda: configure(Path(first)), report)
