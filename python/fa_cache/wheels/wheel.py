"""A wheel's files, whether or not they are in a zip file yet."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import shutil
import stat
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path, PurePosixPath

from fa_cache.util import files
from fa_cache.util.parallel import in_parallel

Member = Path | bytes  # a file, or its content


def _is_executable(name: str, member: Member) -> bool:
    if isinstance(member, bytes):
        return PurePosixPath(name).parent.name == "bin"
    return name.endswith(".so") or bool(member.stat().st_mode & stat.S_IXUSR)


def _chunks(member: Member) -> Iterable[bytes]:
    return [member] if isinstance(member, bytes) else files.chunks(member)


def _record_row(item: tuple[str, Member]) -> tuple[str, str, str]:
    (name, member), digest, size = item, hashlib.sha256(), 0
    for chunk in _chunks(member):
        digest.update(chunk)
        size += len(chunk)
    encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return name, f"sha256={encoded}", str(size)


@dataclass(frozen=True)
class Wheel:
    file_name: str
    members: Mapping[str, Member]  # by their paths in it, with no RECORD
    archive: Path | None = None  # the zip file that they came from
    is_portable: bool = False  # its binding loads with no PyTorch

    @classmethod
    def unpack(cls, archive: Path, folder: Path) -> Wheel:
        """Reads the file `archive` into the new folder `folder`."""
        from fa_cache.artifact.package_reader import unpack_wheel

        unpack_wheel(archive, folder)
        names = (name for name in files.walk(folder) if not name.endswith(".dist-info/RECORD"))
        return cls(archive.name, {name: folder / name for name in names}, archive)

    @property
    def name(self) -> str:
        return self.file_name.split("-")[0]

    @property
    def version(self) -> str:
        return self.file_name.split("-")[1]

    @property
    def info_folder(self) -> str:
        tops = (name.partition("/")[0] for name in self.members)
        return next(top for top in tops if top.endswith(".dist-info"))

    def info(self, name: str) -> str:
        """The text of a file of its `.dist-info`, or "" if it has no such file."""
        member = self.members.get(f"{self.info_folder}/{name}", b"")
        return b"".join(_chunks(member)).decode(errors="replace")

    @property
    def metadata(self) -> Message:
        return HeaderParser().parsestr(self.info("METADATA"))

    def with_record(self) -> dict[str, Member]:
        """The members, and then the RECORD of their hashes."""
        name, text = f"{self.info_folder}/RECORD", io.StringIO()
        rows = [*in_parallel(_record_row, list(self.members.items())), (name, "", "")]
        csv.writer(text, lineterminator="\n").writerows(rows)
        return {**self.members, name: text.getvalue().encode()}

    def save(self, out: Path) -> Path:
        """Writes it into the folder `out`, with no trace of this machine or this moment."""
        with files.atomic_write(out / self.file_name) as file:
            if self.archive:
                file.writelines(files.chunks(self.archive))
            else:
                with zipfile.ZipFile(file, "w") as archive:
                    for name, member in self.with_record().items():
                        _add(archive, name, member)
        return out / self.file_name

    def move_into(self, folder: Path) -> dict[str, Path]:
        """Puts its files in the new folder `folder`, and gives each by name. It uses them up."""
        folder.mkdir(parents=True)
        paths = {}
        for number, (name, member) in enumerate(self.with_record().items()):
            paths[name] = path = folder / str(number)
            with files.naming(path):
                if isinstance(member, bytes):
                    path.write_bytes(member)
                    path.chmod(path.stat().st_mode | 0o111 * _is_executable(name, member))
                else:
                    shutil.move(member, path)
        return paths


def _add(archive: zipfile.ZipFile, name: str, member: Member) -> None:
    entry = zipfile.ZipInfo(name, (1980, 1, 1, 0, 0, 0))
    entry.create_system, entry.compress_type = 3, zipfile.ZIP_DEFLATED
    entry.external_attr = (0o100755 if _is_executable(name, member) else 0o100644) << 16
    entry.file_size = len(member) if isinstance(member, bytes) else member.stat().st_size
    with archive.open(entry, "w") as target:
        target.writelines(_chunks(member))
