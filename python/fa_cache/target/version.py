"""The version of a driver, a toolkit or a system library."""

from __future__ import annotations


class Version(tuple[int, ...]):
    """Dotted numbers, which compare part by part: 2.9 is older than 2.34."""

    __slots__ = ()

    def __new__(cls, *parts: int) -> Version:
        return super().__new__(cls, parts)

    def __getnewargs__(self) -> tuple[int, ...]:  # a cluster's workers get these pickled
        return tuple(self)

    @classmethod
    def parse(cls, text: str) -> Version:
        return cls(*map(int, text.split(".")))

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @property
    def major(self) -> int:
        return self[0]

    @property
    def major_minor(self) -> Version:
        """Exactly two parts: 13.0 for 13.0.88, and for 13."""
        return Version(*(*self, 0)[:2])
