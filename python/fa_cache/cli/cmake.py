"""The engine's side of the CMake module. Not a public interface."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path

from fa_cache.cli.guard import run_guarded
from fa_cache.engine import watch
from fa_cache.engine.call import Call, call_from_cmake, saved_call
from fa_cache.engine.provide import provide
from fa_cache.engine.report import BuildStepReporter
from fa_cache.lookup.plan import Plan
from fa_cache.recipes import request_for
from fa_cache.session import Session, open_session, work_with
from fa_cache.util import files, log
from fa_cache.util.cmake_text import cmake_set, odd_character
from fa_cache.util.redaction import printable

_FALLBACK_CACHE = "cache"  # in a call's folder, for a local cache that cannot be used
_WATCHED = "watched"  # the record of what would make it another call
_VARIABLES = "variables.json"  # those that chose the pieces, as configuring saw them
_OUTPUTS = "outputs.json"  # what CMake has been told to expect of a build


def _recall_environment(call: Call) -> None:
    """Sets the variables that detail/environment.cmake remembered of the first configure."""
    folder = Path(call.variables["CMAKE_BINARY_DIR"], "CMakeFiles", "fa-cache-environment")
    for path in folder.glob("*"):
        os.environ.setdefault(path.name, os.fsdecode(path.read_bytes()))


def _outputs(plan: Plan) -> list[str]:
    """The installed files that Ninja can be told of, by their names in the install folder."""
    return sorted(name for name in plan.installed.files if not odd_character(Path(name)))


def _plain(paths: Sequence[Path], folder: Path) -> list[Path]:
    """The paths that a CMake list can hold, less the folders that the build in `folder` changes."""
    above = set(folder.parents)
    return [path for path in paths if path not in above and not odd_character(path)]


def _configure(call: Call, folder: Path, session: Session) -> None:
    session = call.with_lock_stores(session)
    request = request_for(call, session)
    call.pin(session.as_asked, request).save(folder)
    plan = provide(request, session, folder / "install", keep_installed=True, compile_later=True)
    if plan.missing:
        request.source.tree  # noqa: B018  (fetched now, so that building needs no network)
        (folder / "request.json").touch()  # the ExternalProject depends on it
    observed = plan.installed.observed
    checks_again = request.waits_for_targets and (plan.missing or request.files_read(observed))
    step = "always" if checks_again else "once" if plan.missing else ""
    outputs = _outputs(plan) if step else []
    watched = [*request.watched(observed, plan.source_facts), *session.settings.files]
    # With the cache off, the build runs in the source itself, and may write the same files again.
    record = watch.record(watched, is_strict=session.settings.mode != "off")
    files.write_if_changed(folder / _WATCHED, "" if request.source.edited() else record)
    files.write_if_changed(folder / _OUTPUTS, json.dumps(outputs))
    variables = request.variables_set(plan.source_facts), request.variables_unset(plan.source_facts)
    files.write_if_changed(folder / _VARIABLES, json.dumps(variables))
    result = {
        "hit": "TRUE" if len(plan.manifests) == len(plan.pieces) else "FALSE",
        "step": step,
        "watcher": watch.command(folder / _WATCHED) if watched or step else [],
        "for_make": [] if call.variables["checks_first"] == "TRUE" else _plain(watched, folder),
        "outputs": outputs,
    }
    files.write_if_changed(folder / "result.cmake", "".join(starmap(cmake_set, result.items())))


def configure(folder: Path) -> None:
    """Installs a hit, or saves the call for `build`. Writes the outcome to result.cmake."""
    call = call_from_cmake(folder)
    _recall_environment(call)
    work_with(call.settings(), partial(_configure, call, folder), folder / _FALLBACK_CACHE)


def _configure_again_if_needed(folder: Path, plan: Plan) -> None:
    """Makes the next build configure again, if this one read or installed files new to CMake."""
    request = plan.request
    with suppress(OSError, ValueError):
        declared, outputs = set(json.loads((folder / _OUTPUTS).read_bytes())), set(_outputs(plan))
        if request.waits_for_targets:
            is_complete = outputs == declared
        else:
            read = map(str, request.files_read(plan.installed.observed))
            is_complete = outputs >= declared and watch.covers(folder / _WATCHED, read)
        if not is_complete:
            (folder / _WATCHED).unlink()


def _build(call: Call, folder: Path, session: Session) -> None:
    with log.quiet():  # configuring has said it all
        request = replace(request_for(call, session), importers=())
    session = call.with_lock_stores(session) if request.waits_for_targets else session.offline()
    out, reporter = folder / "install", BuildStepReporter()
    plan = provide(request, session, out, reporter=reporter, keep_installed=True)
    _configure_again_if_needed(folder, plan)


def build(folder: Path) -> None:
    """Compiles what a saved call lacks. Only a call with DEPENDS asks the stores again."""
    call = saved_call(folder)
    with suppress(FileNotFoundError):
        values, unset = json.loads((folder / _VARIABLES).read_bytes())
        os.environ.update(values)
        for name in unset:
            os.environ.pop(name, None)
    work_with(call.settings(), partial(_build, call, folder), folder / _FALLBACK_CACHE)


def publish(to_file: Path, folders: Sequence[Path]) -> int:
    from fa_cache.cli.upkeep import publish_package, tally

    failed = False
    for folder in folders:
        call = saved_call(folder)
        session = open_session(call.settings(), folder / _FALLBACK_CACHE)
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
