"""How every Numba kernel is compiled and cached."""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they do without reference counts (_nrt). NaN marks a gap, so only
# the fast-math flags that keep it are set.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return cached(cast(_Function, numba.njit(**_OPTIONS)(function)))


def cached(dispatcher: _Function) -> _Function:
    """Keep a dispatcher's machine code on disk. With no writable folder at all, each run compiles afresh."""
    compiled: Any = dispatcher
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
        # Numba watches only the kernel's own file, so an upgrade to a function that it calls would go unnoticed.
        compiled._cache._cache_file._source_stamp = _sources_stamp(Path(compiled.py_func.__code__.co_filename).parent)
    return dispatcher


@functools.cache
def _sources_stamp(folder: Path) -> bytes:
    """A hash of what a kernel may draw on: the files beside it and one folder up, the vector type, and this file."""
    here = Path(__file__)
    sources = [*sorted([*folder.glob("*.py"), *folder.parent.glob("*.py")]), here.parent / "compute" / "simd.py", here]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def device(function: _Function) -> _Function:
    """Compile a function that only kernels call. Having no Python entry, it compiles faster.

    It is always inlined. Otherwise the run that compiles would call one copy and later runs another, with
    different rounding.
    """
    return cast(_Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the wait, once, when a kernel is not in the cache."""

    told = False

    def on_start(self, started: Any) -> None:
        if not self.told and started.data["dispatcher"].py_func.__module__.startswith("metercast."):
            self.told = True
            logging.getLogger("metercast").warning("Compiling for this CPU, up to half a minute. Later runs skip this.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
