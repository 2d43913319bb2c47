"""What has happened since the last snapshot: checksummed frames in numbered segment files."""

import logging
import math
import os
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from metercast.errors import StateError

_MAGIC = b"MCJ1"
_HEADER = struct.Struct("<4sII")  # the magic, the payload's length, its CRC-32
_SEGMENT = re.compile(r"journal-(\d{10})\.log")


def segments(folder: Path) -> dict[int, Path]:
    """The folder's segments by number, oldest first."""
    return {int(found[1]): path for path in sorted(folder.iterdir()) if (found := _SEGMENT.fullmatch(path.name))}


def frames(folder: Path, first: int, last: float = math.inf) -> Iterator[bytes]:
    """The payloads of segments `first` to `last`. A torn last frame was never acknowledged, and is passed over."""
    wanted = {number: path for number, path in segments(folder).items() if first <= number <= last}
    for expected, (number, path) in enumerate(wanted.items(), first):
        if number != expected:
            raise StateError(f"{_path(folder, expected)} is missing; restore the folder from a backup")
        content, end = path.read_bytes(), 0
        while (payload := _payload_at(content, end)) is not None:
            yield payload
            end += _HEADER.size + len(payload)
        if end < len(content) and (number != max(wanted) or _has_frame_after(content, end)):
            raise StateError(f"{path} is damaged at byte {end}; restore it, or cut it there to lose what follows")


def sync_folder(folder: Path) -> None:
    """Make the folder's list of files durable."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def for_owner(path: str, flags: int) -> int:
    """An opener for `open`. Readings tell when people are home, so the files are for their owner alone."""
    return os.open(path, flags, 0o600)


class Journal:
    """Appends to the newest segment. Open it only once `frames` has found the folder sound."""

    def __init__(self, folder: Path, first: int) -> None:
        self._folder, self._end = folder, 0
        self._open(max([first, *segments(folder)]))
        content = _path(folder, self.number).read_bytes()
        while (payload := _payload_at(content, self._end)) is not None:
            self._end += _HEADER.size + len(payload)
        self._torn = self._end < len(content)
        if self._torn:
            logging.getLogger("metercast").warning("Dropped a write that was cut short at the end of the journal.")
            self._mend()

    def append(self, payload: bytes) -> int:
        """Add a frame and return its size once it is on disk. After an OSError it is as if it had not been tried."""
        frame = memoryview(_HEADER.pack(_MAGIC, len(payload), zlib.crc32(payload)) + payload)
        self._mend()
        self._torn, done = True, 0
        try:
            while done < len(frame):
                done += self._file.write(frame[done:])
            os.fsync(self._file.fileno())
            self._torn, self._end = False, self._end + done
        finally:
            self._mend()
        return done

    def rotate(self) -> int:
        """Start an empty segment, and return its number."""
        self._mend()
        if self._end:
            full = self._file
            self._open(self.number + 1)
            full.close()
        return self.number

    def close(self) -> None:
        self._file.close()

    def _open(self, number: int) -> None:
        file = open(_path(self._folder, number), "ab", buffering=0, opener=for_owner)  # noqa: SIM115
        sync_folder(self._folder)
        self._file, self.number, self._end, self._torn = file, number, 0, False

    def _mend(self) -> None:
        if self._torn:
            self._file.truncate(self._end)
            os.fsync(self._file.fileno())
            self._torn = False


def _path(folder: Path, number: int) -> Path:
    return folder / f"journal-{number:010}.log"


def _payload_at(content: bytes, start: int) -> bytes | None:
    if start + _HEADER.size > len(content):
        return None
    magic, length, checksum = _HEADER.unpack_from(content, start)
    payload = content[start + _HEADER.size : start + _HEADER.size + length]
    return payload if magic == _MAGIC and 0 < length == len(payload) and zlib.crc32(payload) == checksum else None


def _has_frame_after(content: bytes, start: int) -> bool:
    """Each frame is synced before the next is begun, so a sound frame after a bad one means damage, not a crash."""
    while (start := content.find(_MAGIC, start + 1)) > 0:
        if _payload_at(content, start) is not None:
            return True
    return False
