"""Which of our files each kind of piece is built from."""

from __future__ import annotations

from fa_cache.recipes.digests import ENVIRONMENT, TOP, RecipeFiles, in_folder


def _modules(shared: str, own: str = "") -> tuple[str, ...]:
    return (
        *(f"recipes/shared/variables/{name}.py" for name in shared.split()),
        *(f"recipes/flash_attention_3/variables/{name}.py" for name in own.split()),
    )


_STANDALONE = in_folder("common", "standalone.cmake exports.map")
_WITH_UPSTREAM = (
    *in_folder("hopper/common", "upstream.cmake fa_checks.h fa_protocol.h fa_stubs.h"),
    "common/setup_flags.cmake",
)

KERNELS = RecipeFiles(
    "hopper/kernels",
    (*_modules("project cuda flags", "kernels functions"), ENVIRONMENT),
    (TOP, *in_folder("hopper/kernels", "CMakeLists.txt piece.cu"), *_WITH_UPSTREAM, *_STANDALONE),
)
LOADER = RecipeFiles(
    "hopper/loader",
    (*_modules("project cuda"), ENVIRONMENT),
    (
        TOP,
        *in_folder("hopper", "loader/CMakeLists.txt loader/loader.cpp common/fa_protocol.h"),
        *in_folder("loader/common", "driver.cpp driver.h helper.cpp helper.h lookup.cpp lookup.h"),
        *("loader/common/failure.h", "include/fa_kernels.h"),
        *_STANDALONE,
    ),
)
BINDING = RecipeFiles(
    "hopper/binding",
    (*_modules("project cuda flags pytorch", "binding functions"), ENVIRONMENT),
    (TOP, *in_folder("hopper/binding", "CMakeLists.txt binding.cpp exports.map"), *_WITH_UPSTREAM),
)
PYTHON = RecipeFiles(
    "hopper/python", _modules("project", "python"), (TOP, "hopper/python/CMakeLists.txt")
)
ALL = (KERNELS, LOADER, BINDING, PYTHON)
