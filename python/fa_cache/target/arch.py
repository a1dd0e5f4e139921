"""One GPU arch, and which GPUs its code runs on. archs.py reads them from text."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

TEGRA = (53, 62, 72, 87, 101, 110)  # Jetson's GPUs, which run only machine code of their own


@dataclass(frozen=True, order=True)
class Arch:
    """One kind of GPU code: `sm_90a` (machine code), `compute_90` (PTX) or `gfx942:xnack-`."""

    number: int  # the compute capability times ten; 0 for AMD
    name: str

    @classmethod
    def cuda(cls, number: int, suffix: str = "", *, ptx: bool = False) -> Arch:
        return cls(number, f"{'compute' if ptx else 'sm'}_{number}{suffix}")

    def __str__(self) -> str:
        return self.name

    @property
    def vendor(self) -> str:
        return "cuda" if self.number else "rocm"

    @property
    def is_ptx(self) -> bool:
        return self.name.startswith("compute_")

    @property
    def bare(self) -> str:
        """The arch's name with no prefix: `90a` or `gfx942`."""
        return self.name.rpartition("_")[2]

    @property
    def in_cmake(self) -> str:
        """The arch's name in CMAKE_CUDA_ARCHITECTURES or CMAKE_HIP_ARCHITECTURES."""
        if self.vendor == "rocm":
            return self.name
        return f"{self.bare}-{'virtual' if self.is_ptx else 'real'}"

    def runs_on(self, gpu: Arch) -> bool:
        """Whether this code runs on a GPU, given a driver that is new enough."""
        if "rocm" in (self.vendor, gpu.vendor):
            processor, *features = self.name.split(":")
            other, *modes = gpu.name.split(":")
            return processor == other and set(features) <= set(modes)
        if self.number == gpu.number or self.name.endswith("a"):
            return self.number == gpu.number
        if self.is_ptx and not self.name.endswith("f"):
            return gpu.number > self.number
        related = self.number // 10 == gpu.number // 10 and gpu.number > self.number
        return related and self.number not in TEGRA and gpu.number not in TEGRA


def left_without_code(gpus: Iterable[Arch], code: Collection[Arch]) -> list[Arch]:
    """The `gpus` on which none of `code` runs."""
    return [gpu for gpu in gpus if not any(each.runs_on(gpu) for each in code)]


def spell(archs: Iterable[Arch]) -> str:
    return ", ".join(map(str, sorted(archs)))
