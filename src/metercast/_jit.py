"""How every Numba kernel is compiled and cached."""

import contextlib
import logging
from collections.abc import Callable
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
    dispatcher = numba.njit(**_OPTIONS)(function)
    # With no writable folder at all, each run compiles afresh.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(_Function, dispatcher)


def device(function: _Function) -> _Function:
    """Compile a function that only kernels call. Having no Python entry, it compiles faster."""
    return cast(_Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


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
