"""Turns the many files that a build's Python touched into a few facts, one for each package."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fa_cache.recipes.watched.distributions import owners_in
from fa_cache.util.programs import output_or_none
from fa_cache.watching import scripts
from fa_cache.watching.activity import Activity
from fa_cache.watching.inputs import PYTHONS_OWN, text_of

_TOOLS = {"distutils", "setuptools", "_distutils_hack", "pkg_resources"}  # FindPython uses them
_LISTS_A_FOLDER = re.compile(
    r"listdir|scandir|glob\b|walk\b|iterdir|copy_?tree|pkgutil|make_archive|tarfile|zipapp"
)
_CAN_LIST = {"glob", "os", "pathlib", "shutil"}
_PRINT_START = """
import sys
folders, needed = sys.path[1:], []
if sys.argv[1:]:
    from importlib.metadata import distributions
    needed = [name for each in distributions(name="torch") for name in each.requires or ()]
    import torch
    try:
        import torch.utils.cpp_extension
    except ImportError:
        pass
needed += sys.modules
import json, re
print("\\n" + json.dumps([folders, [re.match(r"[\\w-]*", each)[0] for each in needed]]))
"""


@cache
def _start(python: Path, imports_torch: bool) -> tuple[list[str], list[str]]:
    """An interpreter's `sys.path`, and the packages that it needs to start and import PyTorch."""
    printed = output_or_none([python, "-c", _PRINT_START, *["torch"] * imports_torch])
    return tuple(json.loads(printed.splitlines()[-1])) if printed else ([], [])


class PythonUse:
    """Takes out of an `Activity` all that is Python's own doing, and the files of distributions."""

    def __init__(
        self, activity: Activity, unasked: Iterable[str] = (), *, runs_a_backend: bool = False
    ) -> None:
        """A hit need not have the modules `unasked`, nor setuptools."""
        self._unasked, self._runs_a_backend = _TOOLS.union(unasked), runs_a_backend
        self._activity, around = activity, activity.around
        self.distributions: set[Path] = set()  # each as `site-packages/name`
        self.modules: set[str] = set()  # that the scripts import, less Python's own
        self._imports_torch = any(around.is_pythons(p) for p in activity.read if p.suffix == ".py")
        starts = [_start(python, self._imports_torch) for python in sorted(activity.pythons)]
        paths = {Path(each) for folders, _ in starts for each in folders}
        self._sys_path = {path for path in paths if not around.is_in_mirror(path)}
        self._sites = {path for path in self._sys_path if not self._is_pythons(path / "module")}
        self._needed = {name.replace("-", "_") for _, names in starts for name in names}

    def _is_pythons(self, path: Path) -> bool:
        return bool(PYTHONS_OWN.search(path.as_posix())) and not self._activity.around.is_own(path)

    def _site_of(self, path: Path) -> Path | None:
        return next(filter(self._sites.__contains__, reversed(path.parents)), None)

    def _distribution_of(self, path: Path) -> Path | None:
        site = self._site_of(path)
        name = site and owners_in(site).get(path.relative_to(site).as_posix())
        return site / name if site and name else None

    def _is_unasked(self, path: Path) -> bool:
        """Whether `path` is in a package that only Python, PyTorch or a backend has loaded."""
        if not (site := self._site_of(path)) or path in self._activity.compiled:
            return False
        top = re.split(r"[.-]", path.relative_to(site).parts[0])[0]
        is_pythons = path.suffix in (".py", ".so") or path.parent.suffix == ".dist-info"
        is_for_tools = top in self._needed or (self._runs_a_backend and is_pythons)
        return top in self._unasked or (is_for_tools and top not in self._activity.modules)

    def _is_among_packages(self, path: Path) -> bool:
        """Whether a look at `path` is only a package's search for its parts or its neighbours."""
        site = self._site_of(path)
        is_torchs = self._imports_torch and not path.exists()
        return path in self._sys_path or bool(site and (owners_in(site) or is_torchs))

    def _take_files(self) -> None:
        found = self._activity
        for path in [path for path in found.read if not found.around.is_keyed(path)]:
            if self._is_pythons(path) or self._is_unasked(path):
                found.read.remove(path)
            elif distribution := self._distribution_of(path):
                found.read.remove(path)
                self.distributions.add(distribution)
                if path.suffix == ".py":
                    found.variables |= scripts.variables_in_code(text_of(path))

    def _look_for(self, modules: Iterable[str], folder: Path) -> None:
        names = (f"{name}{suffix}" for name in modules for suffix in (".py", "/__init__.py"))
        self._activity.looked_for.update(map(folder.joinpath, names))

    def take_out(self, known_folders: Iterable[Path]) -> None:
        """`known_folders` are those in which a hit can look for a module by its name."""
        found = self._activity
        library = {name for p in found.scripts for name in (p.stem, p.parent.name)}
        found.scripts -= {
            path
            for path in found.scripts
            if self._is_pythons(path) or self._is_unasked(path) or self._distribution_of(path)
        }
        # So far, the modules are those of `python -c`. A backend lists each package's folder.
        may_list = self._runs_a_backend or bool(found.modules & _CAN_LIST)
        for path, text in found.texts(found.scripts):
            may_list |= bool(_LISTS_A_FOLDER.search(text))
            if path.suffix == ".py" or "python" in text.partition("\n")[0]:
                found.modules |= scripts.modules_in(text)
        self.modules = found.modules - sys.stdlib_module_names - self._unasked
        self._take_files()
        for paths in (found.looked_for, found.search_probes, found.listed, found.listed_by_python):
            paths -= {path for path in paths if self._is_pythons(path)}
            paths -= (
                set() if paths is found.search_probes else {*filter(self._is_among_packages, paths)}
            )
        for folder in filter(Path.is_dir, self._sites.difference(known_folders)):
            if not self._site_of(folder):
                self._look_for(self.modules, folder)
        # Python lists a script's folder to import from it, and then only those names count.
        homes = {path.parent for path in found.read if path.suffix == ".py" and not may_list}
        found.listed |= found.listed_by_python - homes
        for folder in found.listed_by_python & homes:
            self._look_for(found.modules | (library & sys.stdlib_module_names), folder)
