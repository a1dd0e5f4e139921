"""Part of a request: a shard of it, or the pieces of given names."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields

from fa_cache.model.request import Facts, Piece
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.util.errors import UsageError


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard cannot be {text!r}", "write I/N with I from 1 to N, such as 3/8")
    return int(match[1]), int(match[2])


def cost(piece: Piece) -> int:
    """In whole seconds, so that every machine adds them up alike."""
    return round(sum(piece.seconds)) or 1


def split(pieces: Sequence[Piece], count: int) -> list[list[Piece]]:
    """Dearest first, each to the lightest shard. What any store holds plays no part."""
    shards: list[list[Piece]] = [[] for _ in range(count)]
    loads = [0] * count
    for piece in sorted(pieces, key=lambda each: (-cost(each), each.label)):
        lightest = loads.index(min(loads))
        shards[lightest].append(piece)
        loads[lightest] += cost(piece)
    return shards


@dataclass(frozen=True)
class Part(FlashRequest):
    choose: Callable[[list[Piece]], list[Piece]] = field(default=list, compare=False)

    def pieces(self, facts: Facts) -> list[Piece] | None:
        whole = super().pieces(facts)
        return whole and self.choose(whole)


def _part(request: FlashRequest, choose: Callable[[list[Piece]], list[Piece]]) -> Part:
    values = {each.name: getattr(request, each.name) for each in fields(request) if each.init}
    return Part(**values, choose=choose)


def shard_of(request: FlashRequest, number: int, count: int) -> Part:
    return _part(request, lambda pieces: split(pieces, count)[number - 1])


def piece_of(request: FlashRequest, label: str) -> Part:
    return _part(request, lambda pieces: [piece for piece in pieces if piece.label == label])
