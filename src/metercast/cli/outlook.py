"""The options that say what to forecast: how far, at which levels and for which groups."""

import dataclasses
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metercast.cli.options import blaming
from metercast.errors import InputError

if TYPE_CHECKING:
    import polars as pl


@dataclasses.dataclass(frozen=True)
class OutlookOptions:
    horizon: Annotated[str, typer.Option(help="How far ahead, up to 7d.", metavar="LENGTH")] = "24h"
    quantiles: Annotated[str, typer.Option(help="Levels between 0 and 1.", metavar="LIST")] = "0.1,0.5,0.9"
    groups: Annotated[
        Path | None, typer.Option(help="Table of meter, group: forecast each group and the total.", metavar="FILE")
    ] = None
    total: Annotated[bool, typer.Option("--total", help="Forecast the fleet total.")] = False

    def check(self) -> tuple[timedelta, tuple[float, ...]]:
        """The horizon and the levels."""
        from metercast.forecaster.settings import name_levels, parse_horizon

        try:
            levels = [float(level) for level in self.quantiles.split(",")]
        except ValueError:
            raise InputError(f"--quantiles {self.quantiles!r} is not a list of numbers; write 0.05,0.5,0.95") from None
        with blaming("--horizon"):
            horizon = parse_horizon(self.horizon)
        with blaming("--quantiles"):
            return horizon, tuple(name_levels(levels).values())

    def read_groups(self) -> "pl.DataFrame | None":
        import polars as pl

        from metercast.readings import read_groups

        if self.groups:
            return read_groups(self.groups)
        return pl.DataFrame(schema={"meter": pl.String, "group": pl.String}) if self.total else None
