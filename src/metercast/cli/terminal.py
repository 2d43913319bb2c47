"""What a command shows: results on stdout, notices and progress on stderr."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from metercast.evaluation.text import inert, to_json


def tell(message: str) -> None:
    """One line on stderr."""
    print(inert(message), file=sys.stderr)


class _Notices(logging.Handler):
    """Tells each message once, since a backtest may raise the same one at every issue."""

    def __init__(self) -> None:
        super().__init__()
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._told:
            self._told.add(message)
            tell(message)


@contextlib.contextmanager
def notices() -> Iterator[None]:
    """Show the library's warnings on stderr."""
    logger, handler = logging.getLogger("metercast"), _Notices()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, nothing in a log. Call the result with each further amount done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(label, total=total)
        yield lambda done: bars.advance(task, done)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, labels: int = 1) -> None:
    """Aligned columns that never wrap: the first `labels` to the left, figures to the right."""
    lines = [[inert(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.ljust(width) if position < labels else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(line, widths, strict=True))
        ]
        print("  ".join(cells).rstrip())


def print_json(value: object) -> None:
    print(to_json(value, indent=2))
