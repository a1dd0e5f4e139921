"""Each setting, defined once: its flag, variable, TOML key and docs, and where it is kept."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Flag, auto
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from fa_cache.config.values import (
    FLASH_ATTN,
    PORTABLE,
    RELEASE,
    Mode,
    Typed,
    parse_binding,
    parse_items,
    parse_mode,
    parse_package,
    parse_path,
    parse_prebuilt,
    parse_size,
    parse_stores,
    parse_switch,
    parse_text,
    parse_timeout,
)
from fa_cache.util import log, wording
from fa_cache.util.files import personal_folder


def _default_dir() -> Path:
    from platformdirs import user_cache_path

    with suppress(RuntimeError):
        if (folder := user_cache_path("fa-cache", appauthor=False)).is_absolute():
            return folder
    folder = personal_folder("no home")
    log.warn(f"there is no home folder, so the local cache is {folder} (FA_CACHE_DIR moves it)")
    return folder


def source_and_package(typed: Typed, base: Path) -> tuple[str, str]:
    """A source in its plain form, and the package that its spelling implies, or ""."""
    from fa_cache.config.requirement import read_source  # here, as most hits name no source

    return read_source(parse_text(typed, base), base)


def parse_source(typed: Typed, base: Path) -> str:
    text = source_and_package(typed, base)[0]
    is_named = RELEASE.fullmatch(text) or text.startswith("git+") or "://" in text
    return text if is_named else str(parse_path(text, base))


def _spell(value: Any) -> str:
    text = ",".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return text.lower() if isinstance(value, bool) else text


def _spell_size(size: int) -> str:
    rounded = wording.size(size)
    return rounded if parse_size(rounded, Path()) == size else f"{size}B"


class Kept(Flag):
    """The places that keep a setting's value for a later run, or for another machine."""

    NOWHERE = 0
    CALL = auto()  # a configured CMake call, for its build step
    INSTALL = auto()  # an on-demand install that stays on this machine, for its first calls
    WHEEL = auto()  # an on-demand wheel, for its first calls on any machine
    SDIST = auto()  # a project's sdist
    WORKERS = auto()  # a cluster's workers
    REINSTALL = auto()  # the command that a package suggests once its PyTorch has changed
    EVERYWHERE = CALL | INSTALL | WHEEL | SDIST | WORKERS | REINSTALL


class Definition(NamedTuple):
    """All about a setting but its name and its default."""

    parse: Callable[[Typed, Path], object]
    help: str
    see: str = ""  # where in docs/ it is explained
    kept: Kept = Kept.NOWHERE
    default_in_words: str = ""  # if the default value does not speak for itself
    spell: Callable[[Any], str] = _spell  # a value, as a user would type it

    @property
    def is_switch(self) -> bool:
        return self.parse is parse_switch


@dataclass(frozen=True)
class Settings:
    archs: Annotated[
        str,
        Definition(
            parse_text,
            "the GPUs or archs to get code for, such as `H100` or `80;90`",
            see="#archs",
            kept=Kept.CALL | Kept.SDIST,
            default_in_words="the usual variables, then the GPUs present",
        ),
    ] = ""
    package: Annotated[
        str,
        Definition(
            parse_package,
            "`flash-attn`, or `flash-attn-3` for FlashAttention-3, which a source that ends in "
            "`hopper` means too",
            see="installing.md#flashattention-3",
        ),
    ] = FLASH_ATTN
    source: Annotated[
        str,
        Definition(
            parse_source,
            "a release, a checkout, an sdist or `git+URL@ref`, also as pip spells them",
            see="#sources",
            kept=Kept.CALL,
        ),
    ] = "2.8.3"
    kernels: Annotated[
        str,
        Definition(
            parse_text,
            "`all`, `inference`, `demo`, `on-demand`, `used`, `none`, a piece's name, or a filter "
            "such as `fwd,bwd:64,128:bf16`",
            see="#kernel-sets",
            kept=Kept.CALL | Kept.SDIST | Kept.WORKERS,
        ),
    ] = "all"
    binding: Annotated[
        str,
        Definition(
            parse_binding,
            "`portable` serves every PyTorch and Python where the source allows it, and `native` "
            "is compiled against one",
            see="installing.md#the-native-binding",
            kept=Kept.SDIST | Kept.REINSTALL,
        ),
    ] = PORTABLE
    own_build: Annotated[
        bool,
        Definition(
            parse_switch,
            "build flash-attention as any other package is: by its own `setup.py`, in one piece",
            see="installing.md#any-other-package",
        ),
    ] = False
    stores: Annotated[
        tuple[str, ...],
        Definition(
            parse_stores,
            "the stores to try, in order and comma-separated; `none` overrides a file's list",
            see="stores.md",
            kept=Kept.EVERYWHERE,
        ),
    ] = ()
    publish: Annotated[
        bool,
        Definition(
            parse_switch,
            "send each piece that is built or imported to the first store that can be written",
            see="stores.md#publishing",
            kept=Kept.CALL | Kept.INSTALL,
        ),
    ] = False
    prebuilt: Annotated[
        tuple[str, ...],
        Definition(
            parse_prebuilt,
            "where to import the kernels that no store has, comma-separated: `pinned`, "
            "`conda-forge`, `upstream`, the path or URL of a wheel or conda package, or `none`",
            see="installing.md#prebuilt-kernels",
            kept=Kept.EVERYWHERE,
            spell=lambda places: ",".join(places) or "none",
        ),
    ] = ("pinned", "conda-forge")
    mode: Annotated[
        Mode,
        Definition(
            parse_mode,
            "`auto` compiles what is missing, `require` makes a miss an error, `rebuild` compiles "
            "everything and caches it, and `off` neither reads nor writes the cache",
            kept=Kept.CALL | Kept.INSTALL | Kept.WHEEL | Kept.SDIST,
        ),
    ] = "auto"
    dir: Annotated[
        Path,
        Definition(
            parse_path,
            "the local cache, which is always tried first",
            see="stores.md#the-local-cache",
            kept=Kept.CALL | Kept.INSTALL | Kept.REINSTALL,
            default_in_words="the user's cache folder",
        ),
    ] = field(default_factory=_default_dir)
    target: Annotated[
        tuple[str, ...],
        Definition(
            parse_items,
            "what the machine that will run the code has, such as `driver=550,glibc=2.31`",
            see="matching.md#building-for-another-machine",
            kept=Kept.CALL | Kept.INSTALL | Kept.SDIST | Kept.REINSTALL,
            default_in_words="this machine",
        ),
    ] = ()
    timeout: Annotated[
        float,
        Definition(
            parse_timeout,
            "how long a silent store is waited for, on each of three tries",
            see="stores.md#faults",
            kept=Kept.EVERYWHERE,
            spell="{:g}s".format,
        ),
    ] = 15.0
    max_size: Annotated[
        int,
        Definition(
            parse_size,
            "the local cache's size cap; `0` for none",
            see="stores.md#the-local-cache",
            kept=Kept.CALL | Kept.INSTALL | Kept.WHEEL,
            spell=_spell_size,
        ),
    ] = 20 * 10**9
    trusted_keys: Annotated[
        tuple[str, ...],
        Definition(
            parse_items,
            "public keys; if any is set, only signed pieces are used",
            see="stores.md#signatures",
            kept=Kept.EVERYWHERE,
        ),
    ] = ()
    signing_key: Annotated[
        Path | None,
        Definition(
            parse_path,
            "the secret key file that published and copied pieces are signed with",
            see="stores.md#signatures",
            kept=Kept.CALL | Kept.INSTALL | Kept.WORKERS,
        ),
    ] = None
    download_toolkit: Annotated[
        bool,
        Definition(
            parse_switch,
            "on a miss with no usable nvcc or C++ compiler, download one",
            see="#compilers",
            kept=Kept.EVERYWHERE,
        ),
    ] = True
    upstream_url: Annotated[
        str,
        Definition(
            parse_text,
            "where upstream's wheels are",
            see="installing.md#prebuilt-kernels",
            kept=Kept.EVERYWHERE,
            default_in_words="upstream's GitHub releases",
        ),
    ] = "https://github.com/Dao-AILab/flash-attention/releases/download"
    torch_index: Annotated[
        str,
        Definition(
            parse_text,
            "where a matrix gets PyTorch; `{channel}` stands for `cu128` or the like",
            see="filling.md#a-matrix-of-wheels",
        ),
    ] = "https://download.pytorch.org/whl/{channel}"
    # Where each setting that is not at its default came from.
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)
    files: tuple[Path, ...] = field(default=(), compare=False)  # the TOML files that were read
    bundles: tuple[Path, ...] = field(default=(), compare=False)  # the stores that are bundles
    # For a bundle's source: the variables that its setup.py was asked under.
    bundled_variables: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def is_package_from_source(self) -> bool:
        """Whether the spelling of `source` chose the package."""
        return "package" in self.origins and self.origins["package"] == self.origins.get("source")

    def typed(self, name: str) -> Typed:
        """The setting `name` as a file would give it. Unlike "", an empty list is a choice."""
        value = getattr(self, name.replace("-", "_"))
        return list(value) if isinstance(value, tuple) else self.spell(name)

    def spell(self, name: str) -> str:
        """The value of the setting `name`, as a user would type it. It may hold a secret."""
        return DEFINITIONS[name].spell(getattr(self, name.replace("-", "_")))


# Each setting, by its public name.
DEFINITIONS: dict[str, Definition] = {
    name.replace("_", "-"): annotation.__metadata__[0]
    for name, annotation in Settings.__annotations__.items()
    if hasattr(annotation, "__metadata__")
}


def variable(name: str) -> str:
    """A setting's name in the environment and in CMake."""
    return "FA_CACHE_" + name.upper().replace("-", "_")
