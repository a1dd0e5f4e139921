"""What Ninja has recorded of a build. That covers compiles which a server ran out of our sight."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fa_cache.util.programs import build_tool, output

OBJECT_SUFFIXES = (".o", ".obj", ".gch", ".pch")


@dataclass(frozen=True)
class NinjaRecords:
    folder: Path  # the build folder

    @property
    def rules(self) -> Path:
        return self.folder / "build.ninja"

    def _ask(self, *arguments: str) -> str:
        return output([build_tool("ninja"), "-C", self.folder, "-t", *arguments])

    def dependencies(self) -> dict[Path, set[Path]]:
        """The files that the compiler or the linker reported for each of its outputs."""
        paths: dict[str, Path] = {}  # a header is named by many objects
        found = {}
        for entry in filter(None, re.split(r"\n\s*\n", self._ask("deps"))):
            head, *names = map(str.strip, entry.strip().splitlines())
            paths |= {name: self.folder / name for name in names if name not in paths}
            found[self.folder / head.rpartition(": #deps")[0]] = {paths[name] for name in names}
        return found

    def declared(self, targets: Sequence[str]) -> set[Path]:
        """The inputs of every step, and the files that CMake read while configuring."""
        names = shlex.split(self._ask("inputs", self.rules.name, *targets))
        return {self.folder / name for name in set(names)}

    def outputs(self) -> dict[Path, str]:
        """Each file that a step makes, with Ninja's name for it."""
        names = re.findall(r"^(.+): (?!phony$)\w+$", self._ask("targets", "all"), re.MULTILINE)
        return {self.folder / name: name for name in names}

    def libraries_by_name(self) -> set[str]:
        """Each `-lname` or `name.lib` that the linker is left to find."""
        text = self.rules.read_text(errors="replace")
        lines = " ".join(re.findall(r"^  LINK_(?:LIBRARIES|FLAGS) =(.*)", text, re.MULTILINE))
        found = re.findall(r"\s(?:-l:?([\w.+-]+)|([\w+-]+)\.lib\b)", lines)
        return {unix or windows for unix, windows in found}

    def forget_all_but(self, kept: set[Path]) -> None:
        """Drops the other outputs from the log, so that half of one never passes for the whole."""
        if (log := self.folder / ".ninja_log").is_file():
            head, *lines = log.read_text(errors="surrogateescape").splitlines(keepends=True)
            whole = (line for line in lines if line.count("\t") == 4)
            wanted = [line for line in whole if self.folder / line.split("\t")[3] in kept]
            log.write_text("".join([head, *wanted]), errors="surrogateescape", newline="")
