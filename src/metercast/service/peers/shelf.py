"""The small folders in which a node keeps what it knows of its peers, each replaced whole like a snapshot."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from metercast.forecaster import storage

Contents = tuple[dict[str, Any], storage.Arrays]


class Shelf:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()

    def put(self, contents: Callable[[], Contents]) -> None:
        """`contents` is called in turn, so an older state never lands after a newer one."""
        with self._lock:
            values, arrays = contents()
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            storage.write(self._folder, {"values": values}, [("arrays", arrays)], 0)

    def get(self) -> Contents:
        if not storage.holds_state(self._folder):
            return {}, {}
        manifest, parts = storage.load(self._folder)
        return manifest["values"], dict(parts)["arrays"]
