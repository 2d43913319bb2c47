"""Files that a command writes: checked before the work, and replaced whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from metercast.errors import InputError

TABLES = (".csv", ".parquet", ".json", ".jsonl")
PAGES = (".html", ".htm")
PICTURES = (".png", ".svg", ".pdf")


class Output(NamedTuple):
    option: str
    path: Path | None
    extensions: Collection[str]


def check_outputs(outputs: Iterable[Output], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written, or would land on an input or on another output."""
    taken = {_real(path) for path in inputs if path}
    for option, path, extensions in outputs:
        if path is None:
            continue
        real = _real(path)
        if real.is_dir():
            raise InputError(f"{option} {path} is a folder; name a file in it")
        if path.suffix.lower() not in extensions:
            raise InputError(f"{option} {path} is not a kind of file it writes; end it with {', '.join(extensions)}")
        if real in taken or (real.exists() and any(other.exists() and real.samefile(other) for other in taken)):
            raise InputError(f"{option} {path} would overwrite a file that this command uses; choose another name")
        if taken.intersection(real.parents):
            raise InputError(f"{option} {path} is inside a folder that this command reads; choose another folder")
        check_folder(option, real.parent)
        taken.add(real)


def check_folder(option: str, folder: Path) -> None:
    """Refuse a folder that takes no new file."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{option} cannot write in {folder}: {error.strerror}; choose a writable folder") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft, alone in a scratch folder, that takes the place of `path` if the block succeeds."""
    target = _real(path)
    with tempfile.TemporaryDirectory(prefix=".metercast-", dir=target.parent) as folder:
        draft = Path(folder) / path.name
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")


def _real(path: Path) -> Path:
    # Unlike Path.resolve before Python 3.13, this does not raise on a loop of links.
    return Path(os.path.realpath(path))
