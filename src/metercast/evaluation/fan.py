"""The fan chart: a forecast and its intervals against the readings."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from metercast.evaluation.page import Figure
from metercast.evaluation.wording import band_name, on_local_clock

INK, BLUE = "#1c2430", "#0b63ce"
_BAND = "rgba(11, 99, 206, 0.18)"


def bands(columns: Sequence[str], levels: Sequence[float]) -> list[tuple[str, str, str]]:
    """The name, lower column and upper column of each interval, widest first."""
    last = len(levels) - 1
    return [(band_name(levels[i : last - i + 1]), columns[i], columns[last - i]) for i in range(len(levels) // 2)]


def fan_chart(
    actual: pl.DataFrame, forecast: pl.DataFrame, intervals: Sequence[tuple[str, str, str]], timezone: str | None
) -> Figure:
    """`actual` has `time, actual`; `forecast` has `time, mean` and the columns of `intervals`. Null is a gap."""

    def line(table: pl.DataFrame, column: str, name: str, colour: str, width: float) -> dict[str, Any]:
        # A point with a gap on each side has no line to show it.
        here = pl.col(column).is_not_null()
        alone = table.select((here & ~here.shift(1, fill_value=False) & ~here.shift(-1, fill_value=False)).any()).item()
        return {
            "x": _axis(table, timezone),
            "y": _rounded(table[column]),
            "name": name,
            "mode": "lines+markers" if alone else "lines",
            "marker": {"size": 4},
            "line": {"color": colour, "width": width},
        }

    data = [_band(forecast, *interval, timezone) for interval in intervals]
    data += [line(actual, "actual", "actual", INK, 1.1), line(forecast, "mean", "forecast", BLUE, 2)]
    for _, low, high in intervals[:1]:
        data[-1]["customdata"] = list(zip(_rounded(forecast[low]), _rounded(forecast[high]), strict=True))
        data[-1]["hovertemplate"] = "%{y} (%{customdata[0]} to %{customdata[1]})"
    layout = {
        "hovermode": "x unified",
        "xaxis": {"type": "date", "title": {"text": timezone or ""}},
        "yaxis": {"title": {"text": "per interval"}},
    }
    return {"data": data, "layout": layout}


def _band(forecast: pl.DataFrame, name: str, low: str, high: str, timezone: str | None) -> dict[str, Any]:
    """One closed shape for each unbroken run, since a fill between two lines would bridge the gaps."""
    times: list[str | None] = []
    values: list[float | None] = []
    for run in forecast.with_columns(run=pl.col(low).is_null().cum_sum()).drop_nulls(low).partition_by("run"):
        axis = _axis(run, timezone)
        times += [*axis, *axis[::-1], None]
        values += [*_rounded(run[high]), *_rounded(run[low])[::-1], None]
    style = {"mode": "lines", "fill": "toself", "fillcolor": _BAND, "line": {"width": 0}, "hoverinfo": "skip"}
    return {"x": times, "y": values, "name": name, **style}


def _axis(table: pl.DataFrame, timezone: str | None) -> list[str]:
    return on_local_clock(table["time"], timezone).dt.strftime("%Y-%m-%d %H:%M").to_list()


def _rounded(values: pl.Series) -> list[float | None]:
    return values.cast(pl.Float64).round_sig_figs(5).to_list()
