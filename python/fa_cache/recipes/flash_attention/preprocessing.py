"""Asks nvcc which headers a kernel piece is made from, without compiling it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fa_cache.compile.toolkits import require_toolkit
from fa_cache.config.locations import csrc_dir
from fa_cache.model.piece import Piece
from fa_cache.recipes.flash_attention.kinds import Kernel
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.shared import preflight, reads
from fa_cache.recipes.shared.setup_py.flags import SOURCE
from fa_cache.target.compilers import named_command
from fa_cache.util.programs import output

_FIX = "a package with #commit= is checked against the headers that nvcc finds for that commit"


def _command(request: FlashRequest, pieces: Sequence[Piece]) -> list[str]:
    need, common = preflight.toolkit_need(request, pieces), csrc_dir() / "common"
    assert need
    toolkit = require_toolkit(replace(need, headers_only=True))
    words = [f"-ccbin={each}" for each in named_command("CUDA_HOST", request.toolchain)[:1]]
    words += [f"-I{each}" for each in (common, common / "stubs", *request.flags.search_path)]
    root = str(request.repository)
    return [
        str(toolkit.compiler),
        *(w.replace(SOURCE, root) for w in (*words, *request.flags.nvcc)),
    ]


def headers_read(request: FlashRequest, pieces: Sequence[Piece]) -> dict[Piece, set[str]]:
    """The headers that a compile of each kernel piece would read."""
    command, root = _command(request, pieces), request.repository
    known: dict[object, set[str]] = {}  # files with the same directives read the same headers

    def of_file(name: str, arch: str) -> set[str]:
        lines = (root / name).read_bytes().splitlines()
        alike = (arch, *(line for line in lines if b"#" in line or b"%:" in line))
        if alike not in known:
            asking = [*command, f"-arch={arch}", "-M", str(root / name)]
            printed = output(asking, request.toolchain.environment, _FIX)
            known[alike] = reads.named_in(printed, [root]) - {asking[-1]}
        return known[alike]

    def of_piece(piece: Piece) -> set[str]:
        assert isinstance(piece.kind, Kernel)
        names = request.layout.files_of(piece.kind)
        return {header for name in names for header in of_file(name, piece.arch_names[0])}

    return {piece: of_piece(piece) for piece in pieces}
