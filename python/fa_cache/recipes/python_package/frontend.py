"""Has pypa/build make a wheel: `frontend.py SOURCE OUT`. It runs in the Python that it is for.

If a build requirement is not met, it lists those in `OUT/missing.txt` instead.
"""

import importlib.metadata
import re
import sys
from pathlib import Path

# What pypa/build needs to start, and what a setup.py often imports and does not declare.
_TOOLS = ["packaging", "pyproject_hooks", "build", "setuptools", "wheel"]
_TOOLS += ["tomli"] * (sys.version_info < (3, 11))


def _is_torch(requirement: str) -> bool:
    return bool(re.match(r"(?i)torch(?![\w.-])", requirement))


def _unmet(requirements: "set[str]") -> "set[str]":
    """Those, or those of theirs, that are not met. PyTorch stays as it is, with all it needs."""
    import build

    unmet = set()
    for chain in (chain for each in requirements for chain in build.check_dependency(each)):
        if not any(map(_is_torch, chain)):
            unmet.add(chain[-1].partition(";")[0].strip())  # its marker may be about an extra
        elif _is_torch(chain[-1]) and not any(map(_is_torch, chain[:-1])):
            print(f"unmet build requirement: {chain[-1]}")
    return unmet


def _needed_for_its_settings(source: str) -> "set[str]":
    """A setuptools that understands its pyproject.toml. pip would simply take the newest."""
    path = Path(source, "pyproject.toml")
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    if re.search(r"""(?m)^license(-files|\s*=\s*["'])""", text):
        return {"setuptools>=77"}
    return {"setuptools>=64"} if "[project]" in text else set()


def _build(source: str, out: str) -> "set[str]":
    """Builds the wheel, unless it returns requirements."""
    if absent := {name for name in _TOOLS if not any(importlib.metadata.distributions(name=name))}:
        return absent
    import build

    try:
        builder = build.ProjectBuilder(source)
        unmet = _unmet(builder.build_system_requires | _needed_for_its_settings(source))
        if not (unmet := unmet or _unmet(builder.get_requires_for_build("wheel"))):
            builder.build("wheel", out)
    except (build.BuildException, build.BuildBackendException) as error:
        sys.exit(str(error))
    return unmet


if __name__ == "__main__":
    if missing := _build(*sys.argv[1:]):
        Path(sys.argv[2], "missing.txt").write_text("\n".join(sorted(missing)), "utf-8")
