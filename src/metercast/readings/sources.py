"""Paths, folders, streams and archives to the files they hold."""

import gzip
import io
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from metercast.errors import InputError

MAX_UNPACKED_BYTES = 1 << 30
MAX_MEMBERS = 10_000
MAX_NESTING = 3
ENCODINGS = ("utf_8", "utf_16", "cp1252", "cp949")

Location = str | os.PathLike[str] | IO[bytes] | IO[str]

_ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


class NoReadingsError(InputError):
    """A file holds nothing like a table of readings. Inside a folder, archive or workbook it is passed over."""


@dataclass(frozen=True)
class Source:
    name: str
    data: bytes

    @property
    def is_workbook(self) -> bool:
        # Any other zip has been unpacked by now.
        return self.data.startswith((_ZIP, _OLD_WORKBOOK))

    @property
    def is_parquet(self) -> bool:
        return self.data.startswith(b"PAR1")

    def as_utf8(self, encoding: str | None, usual: Sequence[str]) -> "Source":
        """The file as UTF-8 with plain line feeds."""
        data = self.data
        if encoding or not data.isascii():
            from charset_normalizer import from_bytes

            # Digits and ids are no language, so the library is given next to no text to judge by its looks.
            text = from_bytes(data, steps=1, chunk_size=1, cp_isolation=[encoding] if encoding else [*usual]).best()
            if text is None:
                raise NoReadingsError(f"{self.name}: not text or any known format; if it is text, give --encoding")
            data = str(text).encode()
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return Source(self.name, data.replace(b"\0", b""))


def open_sources(location: Location) -> Iterator[Source]:
    """Each file at a location, unpacked. ``-`` is standard input."""
    if not isinstance(location, str | os.PathLike):
        data = location.read()
        name = str(getattr(location, "name", "the stream"))
        yield from _Unpacker(name).files(name, data.encode() if isinstance(data, str) else data)
    elif os.fspath(location) == "-":
        yield from _Unpacker("standard input").files("standard input", sys.stdin.buffer.read())
    else:
        root = Path(location).expanduser()
        for path in _files_under(root) if root.is_dir() else [root]:
            yield from _Unpacker(str(path)).files(str(path), _contents(path))


def _files_under(folder: Path) -> list[Path]:
    paths = (path for path in folder.rglob("*") if not _is_hidden(path.relative_to(folder).as_posix()))
    return sorted(path for path in paths if path.is_file())


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}; check the path") from None


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX", "~$")) and part != ".." for part in PurePosixPath(name).parts)


class _Unpacker:
    """Unpacks one file in memory. The limits hold for all that is nested in it together."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._bytes_left = MAX_UNPACKED_BYTES
        self._members_left = MAX_MEMBERS

    def files(self, name: str, data: bytes, depth: int = 0) -> Iterator[Source]:
        if not data.startswith((_ZIP, _GZIP)):
            yield Source(name, data)
            return
        if depth >= MAX_NESTING:
            raise InputError(f"{self._name}: archives are nested more than {MAX_NESTING} deep; unpack it first")
        try:
            if data.startswith(_GZIP):
                yield from self.files(name, self._gunzip(data), depth + 1)
            else:
                yield from self._unzip(name, data, depth + 1)
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError):
            raise InputError(f"{name}: the archive is damaged or cut short; download it again") from None
        except RuntimeError:
            raise InputError(f"{name}: the archive has a password or an unknown packing; unpack it first") from None

    def _gunzip(self, data: bytes) -> bytes:
        # The size in a gzip trailer can lie, so it is measured before any of it is kept.
        with gzip.open(io.BytesIO(data)) as stream:
            while block := stream.read(1 << 22):
                self._spend(len(block), 0)
        return gzip.decompress(data)

    def _unzip(self, name: str, data: bytes, depth: int) -> Iterator[Source]:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = sorted(archive.infolist(), key=lambda member: member.filename)
            self._spend(sum(member.file_size for member in members), len(members))
            if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
                yield Source(name, data)
                return
            for member in members:
                if not member.is_dir() and not _is_hidden(member.filename):
                    with archive.open(member) as stream:
                        unpacked = stream.read(member.file_size + 1)
                    yield from self.files(f"{name}/{member.filename}", unpacked, depth)

    def _spend(self, size: int, members: int) -> None:
        self._bytes_left -= size
        self._members_left -= members
        if self._bytes_left < 0 or self._members_left < 0:
            raise InputError(
                f"{self._name}: it unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MiB or {MAX_MEMBERS:,} files; "
                "unpack it yourself and give the files"
            )
