"""A folder of safetensors files under one JSON manifest, replaced atomically.

Files are named by their content, so a save writes only what changed, never touches a file that the old
manifest needs, and a load notices damage. Swapping the manifest is the one step that takes effect.
It also names the first segment of the journal that the snapshot does not cover.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from metercast.errors import StateError
from metercast.forecaster import changes, journal

FORMAT = 1
MANIFEST = "metercast.json"
Arrays: TypeAlias = dict[str, NDArray[Any]]
_OURS = re.compile(r"[a-z0-9]+-[0-9a-f]{32}\.safetensors(\.part)?")


@contextlib.contextmanager
def locked(folder: Path, serving: bool = False) -> Iterator[None]:
    """Be the folder's only writer. Another run is waited for, and a node is not. The same thread may nest this."""
    from filelock import FileLock, Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock, node = FileLock(folder.resolve() / "metercast.lock", is_singleton=True), FileLock(folder / "node.lock")
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=0.2)
        waited = False
        while not lock.is_locked:
            node.acquire(timeout=1)
            node.release()
            if not waited:
                logging.getLogger("metercast").warning("Waiting for another run to finish with %s.", folder)
            with contextlib.suppress(Timeout):
                waited = True
                lock.acquire(timeout=1)
    except Timeout:
        raise StateError(
            f"a node is running on {folder}; send it readings with `metercast replay`, or stop it"
        ) from None
    except OSError as error:
        raise _unwritable(folder, error) from error
    try:
        with node if serving else contextlib.nullcontext():
            yield
    finally:
        lock.release()


def save(folder: Path, values: dict[str, Any], parts: Iterable[tuple[str, Arrays]]) -> None:
    """Replace all that the folder holds, its journal included."""
    with locked(folder):
        write(folder, values, parts, max(journal.segments(folder), default=-1) + 1)


def write(folder: Path, values: dict[str, Any], parts: Iterable[tuple[str, Arrays]], segment: int) -> int:
    """Replace the snapshot and drop the journal before `segment`, under the caller's lock. Gives the bytes written."""
    try:
        before = set(folder.iterdir())
        try:
            files = {name: _save_part(folder, name, arrays) for name, arrays in parts}
            journal.sync_folder(folder)
            manifest = {"format": FORMAT, "files": files, "journal": segment, **values}
            _write(folder / MANIFEST, json.dumps(manifest).encode())
        except OSError:
            # On a full disk, half a snapshot would take the room that the journal needs.
            _remove(folder, but={path.name for path in before})
            raise
        journal.sync_folder(folder)
        _remove(folder, but=set(files.values()))
        for number, path in journal.segments(folder).items():
            if number < segment:
                path.unlink()
        return sum(path.stat().st_size for file in files.values() if (path := folder / file) not in before)
    except OSError as error:
        raise _unwritable(folder, error) from error


def holds_state(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder.is_dir() and bool(journal.segments(folder)))


def version(folder: Path) -> bytes:
    """Something that differs once the snapshot has been replaced."""
    return _read(folder / MANIFEST)


def first_segment(folder: Path) -> int:
    return int(load(folder)[0]["journal"])


def journaled(folder: Path, values: dict[str, Any]) -> Iterator[changes.Change]:
    """The changes since the snapshot whose values these are."""
    try:
        for payload in journal.frames(folder, values["journal"]):
            yield from changes.decode(payload)
    except OSError as error:
        raise StateError(f"cannot read {error.filename}: {error.strerror}; check the folder's owner") from None


def _remove(folder: Path, but: set[str]) -> None:
    for path in folder.iterdir():
        if _OURS.fullmatch(path.name) and path.name not in but:
            path.unlink()


def _unwritable(folder: Path, error: OSError) -> StateError:
    return StateError(f"cannot save to {folder}: {error.strerror or error}; any earlier state is whole")


def load(folder: Path) -> tuple[dict[str, Any], Iterator[tuple[str, Arrays]]]:
    """The saved values, and each part as it is read."""
    try:
        values = json.loads(_read(folder / MANIFEST))
        written, files = values["format"], dict(values["files"])
    except (ValueError, KeyError, TypeError):
        raise damaged(folder / MANIFEST) from None
    if written != FORMAT:
        raise StateError(f"{folder} is in format {written} and this release reads {FORMAT}; upgrade metercast")
    return values, ((name, _load_part(folder, name, file)) for name, file in files.items())


def damaged(path: Path) -> StateError:
    return StateError(f"{path} is damaged; restore the folder from a backup, or rebuild it from files")


def _file_name(name: str, content: bytes) -> str:
    return f"{name}-{hashlib.sha256(content).hexdigest()[:32]}.safetensors"


def _save_part(folder: Path, name: str, arrays: Arrays) -> str:
    content = safetensors.numpy.save({key: np.ascontiguousarray(array) for key, array in arrays.items()})
    path = folder / _file_name(name, content)
    if not path.exists() or path.read_bytes() != content:
        _write(path, content)
    return path.name


def _load_part(folder: Path, name: str, file: str) -> Arrays:
    if not _OURS.fullmatch(str(file)):
        raise damaged(folder / MANIFEST)
    content = _read(folder / file)
    if _file_name(name, content) != file:
        raise damaged(folder / file)
    return safetensors.numpy.load(content)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StateError(f"cannot read {path}: {error.strerror}; give a folder that metercast saved") from None


def _write(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.part")
    try:
        with open(partial, "wb", opener=journal.for_owner) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
