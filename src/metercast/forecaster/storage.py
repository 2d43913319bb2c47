"""A folder of safetensors files under one JSON manifest, replaced atomically.

Files are named by their content, so a save writes only what changed, never touches a file that the old
manifest needs, and a load notices damage. Swapping the manifest is the one step that takes effect.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from metercast.errors import StateError

FORMAT = 1
MANIFEST = "metercast.json"
Arrays: TypeAlias = dict[str, NDArray[Any]]
_OURS = re.compile(r"[a-z0-9]+-[0-9a-f]{32}\.safetensors(\.part)?")
_LOCK_SECONDS = 60


def save(folder: Path, values: dict[str, Any], parts: Iterable[tuple[str, Arrays]]) -> None:
    import filelock

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "metercast.lock", timeout=_LOCK_SECONDS):
            files = {name: _save_part(folder, name, arrays) for name, arrays in parts}
            _sync(folder)
            _write(folder / MANIFEST, json.dumps({"format": FORMAT, "files": files, **values}).encode())
            _sync(folder)
            for path in folder.iterdir():
                if _OURS.fullmatch(path.name) and path.name not in files.values():
                    path.unlink()
    except OSError as error:
        raise StateError(f"cannot save to {folder}: {error.strerror or error}; any earlier state is whole") from error


def load(folder: Path) -> tuple[dict[str, Any], Iterator[tuple[str, Arrays]]]:
    """The saved values, and each part as it is read."""
    try:
        values = json.loads(_read(folder / MANIFEST))
        version, files = values["format"], dict(values["files"])
    except (ValueError, KeyError, TypeError):
        raise damaged(folder / MANIFEST) from None
    if version != FORMAT:
        raise StateError(f"{folder} is in format {version} and this release reads {FORMAT}; upgrade metercast")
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
        # Readings tell when people are home, so the files are for their owner alone.
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _sync(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
