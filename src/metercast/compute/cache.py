"""The user's cache folder, for what is slow to make and safe to delete."""

import hashlib
import os
from pathlib import Path

import platformdirs


def cache_path(name: str, *ingredients: object) -> Path:
    """Where to keep a file called `name` that was made from `ingredients`. Its folder may not exist yet."""
    folder = os.environ.get("METERCAST_CACHE") or platformdirs.user_cache_dir("metercast", appauthor=False)
    return Path(folder) / f"{hashlib.sha256(repr(ingredients).encode()).hexdigest()[:16]}-{name}"
