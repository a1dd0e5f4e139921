"""Mocks of PyTorch, setuptools and the programs that a setup.py runs. They build nothing.

Only sandbox.py imports this, in a Python that has no fa-cache.
"""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess  # noqa: TID251
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partialmethod
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

Refuse = Callable[[str], NoReturn]

ELSEWHERE = "/fa-cache-mock"  # the folder that PyTorch and CUDA seem to be in, on any drive
REVISION = "0fa0cac"  # what git seems to say of the commit
_PACKAGES = re.compile(r"(torch|setuptools|distutils|wheel|psutil|ninja|importlib\.metadata)\b.*")
# The commands that are answered, besides nvcc's.
_GIT = r"git( -C \S+)?"
_ANSWERS = {
    rf"{_GIT} (rev-parse( --short\S*| --verify)* HEAD|(describe|log)\b.*)": f"{REVISION}\n",
    rf"{_GIT} (submodule (update|init|sync)|status)\b.*": "",
}
_BUILD_EXT_FLAGS = {"define", "undef", "include_dirs"}
_TORCHS_NVCC_FLAGS = (
    *("-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__"),
    *("-D__CUDA_NO_BFLOAT16_CONVERSIONS__", "-D__CUDA_NO_HALF2_OPERATORS__"),
    "--expt-relaxed-constexpr",
)


class Command:
    """Any command of setuptools. As `build_ext`, it takes the steps that a subclass may extend."""

    def __init__(self, *_arguments: object, **_options: object) -> None:
        self.compiler = SimpleNamespace(compiler_type="unix")
        self.extensions: list[Any] = []
        self.built: list[Any] = []

    @classmethod
    def with_options(cls, **_options: object) -> type[Command]:
        return cls

    def initialize_options(self) -> None:
        pass

    def finalize_options(self) -> None:
        pass

    def run(self) -> None:
        self.build_extensions()

    def build_extensions(self) -> None:
        for extension in self.extensions:
            self.build_extension(extension)

    def build_extension(self, extension: object) -> None:
        self.built.append(extension)


class Extension:
    def __init__(self, name: str, sources: Sequence[str], **options: object) -> None:
        self.name, self.sources = name, sources
        lists = ("include_dirs", "define_macros", "undef_macros", "extra_compile_args")
        links = ("libraries", "library_dirs", "extra_link_args")
        vars(self).update({each: [] for each in lists + links}, **options)


class _Opaque:
    """What the mocks know nothing of. It can be imported, but any use of it is refused."""

    def __init__(self, name: str, refuse: Refuse) -> None:
        self._name, self._refuse = name, refuse

    def __getattr__(self, name: str) -> _Opaque:
        return _Opaque(f"{self._name}.{name}", self._refuse)

    def __call__(self, *_arguments: object, **_options: object) -> NoReturn:
        self._refuse(f"it uses {self._name}, which fa-cache has no mock of")

    __bool__ = __str__ = __eq__ = __call__


class _TorchVersion(str):
    """A text that compares as a version, as PyTorch's own does."""

    def _compare(self, name: str, other: Any) -> Any:
        from packaging.version import Version

        text = ".".join(map(str, other)) if isinstance(other, tuple) else str(other)
        return getattr(Version(self), name)(Version(text))

    __lt__ = partialmethod(_compare, "__lt__")
    __le__ = partialmethod(_compare, "__le__")
    __gt__ = partialmethod(_compare, "__gt__")
    __ge__ = partialmethod(_compare, "__ge__")


class Mocks:
    """Learns how the extension `name` is built with this CUDA or HIP, PyTorch, GPU and CPU."""

    def __init__(
        self, name: str, cuda: str, hip: str, torch: str, arch: int, cpu: str, refuse: Refuse
    ) -> None:
        self._name = name
        self._cuda, self._hip, self._cpu, self._refuse = cuda, hip, cpu, refuse
        self._has_asked_of_hardware = False
        self.options: dict[str, Any] = {}  # that setup() was given
        self._ninja_file = ""
        extension: dict[str, object] = {
            **dict.fromkeys(("CUDAExtension", "CppExtension"), Extension),
            "IS_HIP_EXTENSION": bool(hip),
            "IS_WINDOWS": False,
            "BuildExtension": Command,
            "CUDA_HOME": f"{ELSEWHERE}/cuda",
            "ROCM_HOME": f"{ELSEWHERE}/rocm" if hip else None,
            "COMMON_NVCC_FLAGS": [] if hip else list(_TORCHS_NVCC_FLAGS),
            "include_paths": lambda *_, **__: [f"{ELSEWHERE}/torch/include"],
            "get_cxx_compiler": lambda: "c++",
            "_join_cuda_home": lambda *_: "nvcc",
            "_is_cuda_file": lambda name: name.endswith(".cu"),
            "_maybe_write": lambda _path, text: setattr(self, "_ninja_file", text),
        }
        tools = {
            **dict.fromkeys(("find_packages", "find_namespace_packages"), lambda *_, **__: []),
            "setup": self.options.update,
            "Extension": Extension,
            "Command": Command,
        }
        self._members: dict[str, dict[str, object]] = {
            "setuptools": tools,
            "distutils.core": tools,
            "psutil": {
                "virtual_memory": lambda: SimpleNamespace(available=2**36, total=2**36),
                "cpu_count": lambda *_, **__: 1,
            },
            "importlib.metadata": {
                "version": lambda name: torch if name == "torch" else refuse(f"it asks for {name}"),
                "PackageNotFoundError": ImportError,
            },
            "torch": {
                "__version__": _TorchVersion(torch),
                "__path__": [f"{ELSEWHERE}/torch"],
                "version": SimpleNamespace(cuda=cuda, hip=hip or None),
                "_C": SimpleNamespace(_GLIBCXX_USE_CXX11_ABI=True),
                "compiled_with_cxx11_abi": lambda: True,
            },
            "torch.cuda": {
                "is_available": lambda: True,
                "device_count": lambda: 1,
                "current_device": lambda: 0,
                "get_device_capability": lambda *_: self._hardware(divmod(arch, 10)),
            },
            "torch.utils.cpp_extension": extension,
            "torch.utils.hipify": {"__version__": "1.0.0"},
        }

    def _hardware(self, answer: object) -> object:
        self._has_asked_of_hardware = True
        return answer

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_ours = _PACKAGES.fullmatch(name)
        return ModuleSpec(name, self, is_package=True) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        def unknown(name: str) -> object:
            if name.startswith("__"):
                raise AttributeError(name)
            whole = f"{spec.name}.{name}"
            return import_module(whole) if whole in self._members else _Opaque(whole, self._refuse)

        module = ModuleType(spec.name)
        vars(module).update(__getattr__=unknown)
        return module

    def exec_module(self, module: ModuleType) -> None:
        parent, _, name = module.__name__.rpartition(".")
        is_command = parent.endswith(".command") or parent == "wheel"
        vars(module).update(
            self._members.get(module.__name__, {name: Command} if is_command else {})
        )

    def _output_of(self, command: Any) -> str:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        line = " ".join([os.path.basename(words[0]), *words[1:]])  # noqa: PTH119
        if re.fullmatch(r"nvcc (-V|--version)", line):
            return f"Cuda compilation tools, release {self._cuda}, V{self._cuda}.0\n"
        for pattern, answer in _ANSWERS.items():
            if re.fullmatch(pattern, line):
                return answer
        if self._hip and "/01_fmha/generate.py " in line:  # the recipe runs it for each piece
            return ""
        self._refuse(f"it runs `{line}`")

    def _run(self, command: Any, **options: object) -> subprocess.CompletedProcess[Any]:
        text = self._output_of(command)
        is_text = any(map(options.get, ("text", "universal_newlines", "encoding")))
        return subprocess.CompletedProcess(command, 0, text if is_text else text.encode())

    @contextmanager
    def installed(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        vars(sys).update(platform="linux")  # whose kernels serve every platform
        uname = platform.uname_result("Linux", "mock", "1", "1", self._cpu)
        vars(uname).update(processor=self._cpu)
        vars(platform).update(
            uname=lambda: self._hardware(uname),
            system=lambda: uname.system,
            processor=lambda: self._hardware(self._cpu),
            platform=lambda **_: self._hardware(f"{uname.system}-{self._cpu}"),
        )
        if self._hip:  # it copies the binding's files, which are not built for ROCm
            vars(shutil).update(copy=lambda *_: None)
        vars(subprocess).update(
            run=self._run, call=lambda command, **_: self._run(command).returncode
        )
        yield
        sys.meta_path.remove(self)
        for name in list(filter(_PACKAGES.fullmatch, sys.modules)):
            del sys.modules[name]

    def _ninja_flags(self, sources: list[str], nvcc: list[str], cxx: list[str]) -> list[list[str]]:
        """The flags of each of `sources`, by a setup.py that writes PyTorch's Ninja file itself."""
        sys.modules["torch.utils.cpp_extension"]._write_ninja_file(
            **dict.fromkeys(("cflags", "cuda_cflags", "cuda_dlink_post_cflags", "ldflags")),
            post_cflags=list(map(shlex.quote, cxx)),
            cuda_post_cflags=list(map(shlex.quote, nvcc)),
            path="build.ninja",
            library_target=None,
            with_cuda=True,
            sources=sources,
            objects=[f"{number}.o" for number in range(len(sources))],
        )
        text = self._ninja_file
        values = dict(re.findall(r"(?m)^(\w+) = ?(.*)", text))
        commands = dict(re.findall(r"(?m)^rule (\w+)\n(?:  .*\n)*?  command = \S+ (.*)", text))
        rules = dict(re.findall(r"(?m)^build (\d+)\.o: (\w+)", text))

        def flags_of(rule: str) -> list[str]:
            line = re.sub(r"\S+ \S+ \$out\.d|-c \$in -o \$out", "", commands[rule])
            return shlex.split(re.sub(r"\$(\w+)", lambda name: values[name[1]], line))

        flags = {rule: flags_of(rule) for rule in set(rules.values())}
        return [flags[rules[str(number)]] for number in range(len(sources))]

    def _describe(self, extension: Any) -> dict[str, object]:
        """An extension's search path, and the flags that each of its files would be given."""
        torch = vars(sys.modules["torch.utils.cpp_extension"])
        given = extension.extra_compile_args
        given = given if isinstance(given, dict) else {"nvcc": given, "cxx": given}
        macros = [f"-D{n}" if v is None else f"-D{n}={v}" for n, v in extension.define_macros or ()]
        macros += [f"-U{name}" for name in extension.undef_macros or ()]
        nvcc = [*macros, *torch["COMMON_NVCC_FLAGS"], *map(str, given.get("nvcc", ()))]
        cxx, sources = [*macros, *map(str, given.get("cxx", ()))], list(map(str, extension.sources))
        flags = [nvcc if name.endswith(".cu") else cxx for name in sources]
        if "_write_ninja_file" in torch:
            flags = self._ninja_flags(sources, nvcc, cxx)
        return {
            "files": dict(zip(sources, flags, strict=True)),
            "search path": list(map(str, extension.include_dirs or ())),
        }

    def build(self) -> dict[str, object]:
        """Runs `build_ext`, and describes the extension as it would then be compiled."""
        name, extensions = self._name, self.options.get("ext_modules") or []
        names = [each.name for each in extensions]
        if name not in names:
            self._refuse(f"it builds {', '.join(names) or 'no extension'}, and not {name}")
        command = self.options.get("cmdclass", {}).get("build_ext", Command)(None)
        command.initialize_options()
        command.extensions = extensions
        command.finalize_options()
        command.run()
        if not (built := [each for each in command.built if each.name == name]):
            self._refuse(f"it builds {name} in a way of its own")
        if overrides := {*self.options.get("options", {}).get("build_ext", ())} & _BUILD_EXT_FLAGS:
            self._refuse(f"it gives build_ext the option {min(overrides)}")
        return self._describe(built[0]) | {
            "other extensions": sorted(set(names) - {name}),
            "modules": list(map(str, self.options.get("py_modules") or ())),
            "asked of hardware": self._has_asked_of_hardware,
        }
