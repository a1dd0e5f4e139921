"""A call of a CMake function, as the module hands it over and as a build folder keeps it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from fa_cache.config.settings import DEFINITIONS, Settings, Typed, load_settings, variable
from fa_cache.model.request import Request
from fa_cache.recipes.cmake_project.request import ProjectRequest, split_arguments
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.source.checkout import checkout_source
from fa_cache.source.git import git_source, split_url
from fa_cache.target.archs import find_archs, require_archs
from fa_cache.target.host import target_host
from fa_cache.target.toolchain import Toolchain
from fa_cache.util import console, files
from fa_cache.util.errors import UsageError

_SAVED = "request.json"
_FLASH = "flash-attention"


def _is_true(text: str) -> bool:
    """As CMake's if() has it."""
    false = ("", "0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND")
    return text.upper() not in false and not text.endswith("-NOTFOUND")


@dataclass(frozen=True)
class Call:
    variables: Mapping[str, str]  # the function's arguments as arg_*, and its caller's variables
    # Once configured: the settings and flags as they were, whatever the build's environment is.
    pinned: Mapping[str, Typed] = field(default_factory=dict)
    flags: Mapping[str, str] | None = None

    def argument(self, name: str) -> str:
        return self.variables.get(f"arg_{name}", "")

    def items(self, name: str) -> list[str]:
        parts = re.split(r"(?<!\\);", self.argument(name))
        return [part.replace("\\;", ";") for part in parts if part]

    @property
    def package(self) -> str:
        return self.variables["package"]

    @property
    def source_text(self) -> str:
        """An external project's source, in the form of the `source` setting."""
        repository = f"git+{self.argument('GIT_REPOSITORY')}@{self.argument('GIT_TAG')}"
        return self.argument("SOURCE_DIR") or repository

    def _given(self) -> dict[str, Typed | None]:
        get = self.variables.get
        given: dict[str, Typed | None] = {name: get(variable(name)) for name in DEFINITIONS}
        for name in ("archs", "kernels", "source"):
            given[name] = self.argument(name.upper()) or given[name]
        if (beside := Path(get("CMAKE_CURRENT_SOURCE_DIR", ""), self.argument("SOURCE"))).exists():
            given["source"] = str(beside) if self.argument("SOURCE") else given["source"]
        if not _is_true(get("FA_BUILD_WITH_CACHE", "ON")):
            given["mode"] = "off"
        return given

    def settings(self, overrides: Mapping[str, str] | None = None) -> Settings:
        folder = Path(self.variables["CMAKE_SOURCE_DIR"])
        given = {**(self.pinned or self._given()), **(overrides or {})}
        settings = load_settings(given, "{variable}", folder)
        if _is_true(self.variables.get("CMAKE_CROSSCOMPILING", "")):
            names = {"os": "CMAKE_SYSTEM_NAME", "machine": "CMAKE_SYSTEM_PROCESSOR"}
            stated = [f"{n}={self.variables[v]}" for n, v in names.items() if self.variables.get(v)]
            settings = replace(settings, target=tuple(dict.fromkeys([*stated, *settings.target])))
        return settings

    def toolchain(self) -> Toolchain:
        """CMAKE_ARGS win over what the parent would pass on."""
        chosen = split_arguments(self.items("CMAKE_ARGS"))[0]
        variables = {name: value for name, value in {**self.variables, **chosen}.items() if value}
        if variables.get("CMAKE_CUDA_COMPILER", "").endswith("NOTFOUND"):  # from check_language
            del variables["CMAKE_CUDA_COMPILER"]
        return Toolchain(variables) if self.flags is None else Toolchain(variables, self.flags)

    def _source(self, session: Session) -> Source:
        if self.argument("SOURCE_DIR"):
            return checkout_source(Path(self.argument("SOURCE_DIR")))
        url, ref = self.argument("GIT_REPOSITORY"), self.variables.get("commit")
        beside = Path(self.variables["CMAKE_CURRENT_SOURCE_DIR"], url)
        url = str(beside.resolve()) if "://" not in url and beside.exists() else url
        return git_source(url, ref or self.argument("GIT_TAG"), session.local.sources)

    def request(self, session: Session) -> Request:
        toolchain = self.toolchain()
        if self.package == _FLASH:
            from fa_cache.recipes.flash_attention.request import flash_request

            return flash_request(session, toolchain)
        folders = {
            "build": "CMAKE_BINARY_DIR",
            "project": "CMAKE_SOURCE_DIR",
            "source": "arg_SOURCE_DIR",
        }
        archs = require_archs(session.settings.archs, self.variables)
        return ProjectRequest(
            package=self.package,
            archs=archs,
            source=self._source(session),
            host=target_host(session.settings.target, archs, toolchain.compiler(archs[0].vendor)),
            toolkits=session.toolkits,
            toolchain=toolchain,
            libraries=self.items("LIBRARIES"),
            subdir=self.argument("SOURCE_SUBDIR"),
            arguments=self.items("CMAKE_ARGS"),
            extra_key=self.items("KEY"),
            inputs=self.items("INPUTS"),
            arch_variable=self.argument("ARCHS_VARIABLE"),
            arch_separator=self.argument("ARCHS_SEPARATOR") or ";",
            headers_arguments=self.items("HEADERS_ARGS"),
            folders={name: self.variables[v] for name, v in folders.items() if v in self.variables},
        )

    def pin(self, settings: Settings, request: Request) -> Call:
        """The same call with nothing left to decide, and no secret from a URL."""
        commit = (request.source.revision or "").removeprefix("git-")
        source = settings.source
        if self.package == _FLASH and source.startswith("git+"):
            source = f"git+{split_url(source)[0]}@{commit}"
        pinned: dict[str, Typed] = {
            "archs": [str(arch) for arch in find_archs(settings.archs, self.variables)],
            "source": console.redact(source),
            "kernels": settings.kernels,
            "stores": [console.redact(store) for store in settings.stores],
            "mode": settings.mode,
            "dir": str(settings.dir),
            "target": settings.target,
            "download-toolkit": str(settings.download_toolkit),
            "max-size": f"{settings.max_size}B",
            "trusted-keys": settings.trusted_keys,
            "signing-key": str(settings.signing_key or ""),
        }
        variables = {n: v for n, v in self.variables.items() if not n.startswith("FA_CACHE_")}
        variables["source as typed"] = (
            settings.source if self.package == _FLASH else self.source_text
        )
        for name in variables.keys() & {"arg_GIT_REPOSITORY", "arg_SOURCE", "source as typed"}:
            variables[name] = console.redact(variables[name])
        return Call({**variables, "commit": commit}, pinned, self.toolchain().flags)

    def save(self, folder: Path) -> None:
        files.write_if_changed(folder / _SAVED, json.dumps(asdict(self), indent=1, sort_keys=True))


def handed_over(folder: Path) -> Call:
    text = os.fsdecode((folder / "call.json").read_bytes())
    return Call(json.loads(text, strict=False))


def saved(folder: Path) -> Call:
    path = folder / _SAVED if folder.is_dir() else folder
    try:
        call = Call(**json.loads(path.read_bytes()))
        if not {"package", "CMAKE_SOURCE_DIR", "CMAKE_CURRENT_SOURCE_DIR"} <= set(call.variables):
            raise KeyError(path)
    except (OSError, ValueError, TypeError, KeyError):
        raise UsageError(
            f"{folder} holds no request",
            "name BUILD/fa-cache/NAME of a CMake project, configured with no lock that fits",
        ) from None
    return call
