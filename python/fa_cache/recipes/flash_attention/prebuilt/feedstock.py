"""Reads the recipe inside a conda package, to tell whether it built a release as upstream does.

The feedstock has had three forms: conda-build's with one output, conda-build's with several, and
rattler-build's. Each unpacks the sdist, puts a setup.py of its own on top, and runs pip. Anything
else is passed over. That setup.py is parsed, and never run.
"""

from __future__ import annotations

import ast
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fa_cache.recipes.flash_attention.setup_py import SCRIPT
from fa_cache.recipes.shared.setup_py.flags import SOURCE, effective, options_in
from fa_cache.target.archs import parse_archs
from fa_cache.util.errors import DamagedError, UsageError

_OWN_FILES = ("setup.py", "pyproject.toml")
# With several outputs, conda-build keeps how they were built only in this, which is not rendered.
_TEMPLATE = "parent/meta.yaml"
_ARCHS = "TORCH_CUDA_ARCH_LIST"
_VARIABLES = (_ARCHS, "MAX_JOBS", "NVCC_THREADS")
_PYTHON = r"\S*python[\d.]*|\$?\{\{ PYTHON }}|\$\{?PYTHON}?"
_PIP = re.compile(rf"({_PYTHON}) -m pip install \.( -v+| --no-[a-z-]+)*")
_NO_COMMAND = re.compile(r"(#.*|set( -[eux]+| -[eux]*o pipefail)+)?")
# A variant's keys become variables of the build.
_VARIANT_FLAGS = re.compile(r"(?m)^\W*(\w*NVCC\w*|\w*FLAGS|C\w*PATH)\W*:")
_CONFIGURES_THE_BUILD = re.compile(r"distutils|ext.modules|cmdclass|backend-path")
_SCRIPT_LINE = re.compile(r"(?m)^[ -]*script:[ ]*(.*?)[ ]*(?:#.*)?$")
_SETUP_MODULES = ("pathlib", "sys", "setuptools", "torch.utils.cpp_extension")
# The functions that the setup.py may call, each with its keywords.
_SETUP_CALLS = {
    "setup": "packages ext_modules cmdclass zip_safe",
    "find_packages": "include exclude",
    "CUDAExtension": "name sources extra_compile_args extra_link_args include_dirs libraries",
    "pathlib.Path": "",
    "pathlib.Path(__file__).parent.absolute": "",
}
# What reading a recipe raises if its parts are not of the types that they have always had.
_ODD = (AttributeError, LookupError, RecursionError, SyntaxError, TypeError, UsageError, ValueError)
_FOR_HOST_CODE = {"-O3"}  # the feedstock left it out up to 2.7.4, and a cubin is the same without


class PlainBuild(NamedTuple):
    """What a recipe built, which was an sdist as it is, with upstream's flags."""

    release: str  # by the name of its sdist
    sha256: str  # of that sdist
    archs: list[str]  # that it compiled machine code for
    files: list[str]  # that it compiled


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _sections(files: Mapping[str, str]) -> list[Any]:
    """The parts of the rendered recipe that have a `source` or a `build`."""
    import yaml

    if not (text := files.get("rendered_recipe.yaml") or files.get("meta.yaml")):
        raise DamagedError("it has no recipe")
    try:
        document = yaml.load(text, yaml.BaseLoader)  # every value is text
    except yaml.YAMLError:
        raise DamagedError("its recipe is not valid YAML") from None
    recipe = document.get("recipe", document)
    return [recipe, *_listed(recipe.get("staging_caches")), *_listed(recipe.get("cache"))]


def _sdist(sections: list[Any], template: str) -> tuple[str, str]:
    """The release and the SHA-256 of the one archive that the recipe unpacks."""
    sources = [source for section in sections for source in _listed(section.get("source"))]
    if any(each.get("patches") for each in sources) or re.search(r"(?m)^[ -]*patches:", template):
        raise DamagedError("its recipe has a patch")
    own = [each for each in sources if each.keys() == {"path"}]
    own = [each for each in own if posixpath.basename(each["path"]) in _OWN_FILES]
    archives = [s for at, s in enumerate(sources) if s not in own and s not in sources[:at]]
    url = " ".join(_listed(archives[0].get("url"))) if archives else ""
    named = re.search(r"/flash[-_]attn-(\d[\w.]*)\.tar\.gz$", url)
    if not named or archives[0].keys() != {"url", "sha256"} or len(archives) > 1:
        raise DamagedError("its recipe has another source than one sdist with a SHA-256")
    if "setup.py" not in (posixpath.basename(each["path"]) for each in own):
        raise DamagedError("its recipe has no setup.py of its own, so it may repackage a wheel")
    return named[1], archives[0]["sha256"].lower()


def _scripts(sections: list[Any]) -> Iterator[dict[str, Any]]:
    """Each build script in rattler-build's long form: a `file` or `content`, with its `env`."""
    for build in (section.get("build") or {} for section in sections):
        script = build.get("script")
        yield script if isinstance(script, dict) else {"content": script}
        yield {"env": dict(each.partition("=")[::2] for each in _listed(build.get("script_env")))}


def _check_only_runs_pip(sections: list[Any], files: Mapping[str, str]) -> None:
    texts = [text for script in _scripts(sections) for text in _listed(script.get("content"))]
    texts += [files[script["file"]] for script in _scripts(sections) if "file" in script]
    texts += [files.get(name, "") for name in ("build.sh", "parent/build.sh")]
    texts += [line or "several" for line in _SCRIPT_LINE.findall(files.get(_TEMPLATE, ""))]
    lines = [line.strip() for text in texts for line in text.splitlines()]
    commands = [line for line in lines if not _NO_COMMAND.fullmatch(line)]
    if not commands or not all(map(_PIP.fullmatch, commands)):
        raise DamagedError("its recipe's script does more than `pip install .`")


def _archs(sections: list[Any], files: Mapping[str, str]) -> list[str]:
    """The archs that the recipe's variables name. It may set no other that a compiler reads."""
    variants = "\n".join(text for name, text in files.items() if name.endswith("_config.yaml"))
    variables = {n: v for script in _scripts(sections) for n, v in script.get("env", {}).items()}
    if others := sorted({*variables, *_VARIANT_FLAGS.findall(variants)}.difference(_VARIABLES)):
        raise DamagedError(f"its recipe sets {others[0]}")
    if _ARCHS not in variables:
        raise DamagedError("its recipe does not name its archs")
    return [str(arch) for arch in parse_archs(variables[_ARCHS]) if not arch.is_ptx]


def _is_declaration(node: ast.AST) -> bool:
    """Whether a part of a setup.py can do nothing but describe its extensions."""
    if isinstance(node, ast.Call):
        known = _SETUP_CALLS.get(ast.unparse(node.func))
        return known is not None and all(each.arg in known.split() for each in node.keywords)
    if isinstance(node, ast.Import):
        return all(each.name in _SETUP_MODULES for each in node.names)
    if isinstance(node, ast.ImportFrom):
        return node.module in _SETUP_MODULES
    if isinstance(node, ast.Assign):
        return ast.unparse(node) == "_this_dir = pathlib.Path(__file__).parent.absolute()"
    return not isinstance(node, ast.stmt) or isinstance(node, ast.Expr)


def _extension(setup_py: str) -> dict[str | None, ast.expr]:
    """The arguments with which a setup.py describes the extension."""
    nodes = list(ast.walk(ast.parse(setup_py)))
    calls = (node for node in nodes if isinstance(node, ast.Call))
    given = [{each.arg: each.value for each in call.keywords} for call in calls]
    ours = [e for e in given if "name" in e and ast.unparse(e["name"]) == repr(SCRIPT.extension)]
    if not all(map(_is_declaration, nodes)) or len(ours) != 1:
        raise DamagedError("its setup.py does more than list files and flags")
    return ours[0]


def _check_flags(extension: Mapping[str | None, ast.expr]) -> None:
    words = ast.literal_eval(extension["extra_compile_args"])["nvcc"]
    flags = set(effective(options_in(shlex.split(" ".join(words)))))
    if others := sorted((flags ^ set(SCRIPT.flags.nvcc)) - _FOR_HOST_CODE):
        raise DamagedError(
            f"it was built {'with' if others[0] in flags else 'without'} {others[0]}"
        )
    folders = re.sub(r"[][' ]", "", ast.unparse(extension["include_dirs"]))
    if folders.replace("_this_dir", SOURCE) != ",".join(SCRIPT.flags.search_path):
        raise DamagedError("it was built with another search path than upstream's")


def _texts_named(name: str, files: Mapping[str, str]) -> set[str]:
    return {text for path, text in files.items() if posixpath.basename(path) == name}


def read_recipe(files: Mapping[str, str]) -> PlainBuild:
    """What the recipe with these files built. If that is no `PlainBuild`, DamagedError says why."""
    try:
        sections = _sections(files)
        release, sha256 = _sdist(sections, files.get(_TEMPLATE, ""))
        _check_only_runs_pip(sections, files)
        (setup_py,) = _texts_named("setup.py", files)
        _check_flags(extension := _extension(setup_py))
        if any(map(_CONFIGURES_THE_BUILD.search, _texts_named("pyproject.toml", files))):
            raise DamagedError("its pyproject.toml changes how it is compiled")
        compiled = list(ast.literal_eval(extension["sources"]))
        return PlainBuild(release, sha256, _archs(sections, files), compiled)
    except _ODD:
        raise DamagedError("its recipe has a form that fa-cache does not know") from None
