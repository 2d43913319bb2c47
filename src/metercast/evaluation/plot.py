"""A forecast drawn after the readings that led up to it, as a page or a picture."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import polars as pl

from metercast.evaluation.backtest import meter_batches
from metercast.evaluation.fan import BLUE, INK, bands, fan_chart
from metercast.evaluation.group_sums import with_total
from metercast.evaluation.page import Picker, Section, render_page
from metercast.evaluation.text import inert
from metercast.evaluation.wording import counted, local_time, on_local_clock
from metercast.forecaster import Forecaster
from metercast.models.groups import TOTAL

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SERIES = 100
_MOST_PANELS = 12
_MOST_POINTS = 150_000
# A sum that lacks more members than this would look like a fall in load.
_COMPLETE = 0.95


class _Series(NamedTuple):
    label: str
    past: pl.DataFrame
    forecast: pl.DataFrame


@dataclass(frozen=True)
class Outlook:
    series: list[_Series]
    intervals: list[tuple[str, str, str]]
    timezone: str | None
    title: str
    noun: str
    count: int

    @classmethod
    def of(
        cls, forecaster: Forecaster, table: pl.DataFrame, levels: Sequence[float], count: int, health: pl.DataFrame
    ) -> Self:
        """`table` holds forecasts for the first of `count` meters or groups."""
        noun, timezone, issued = table.columns[0], forecaster.settings.timezone, table["issued"][0]
        assert forecaster.interval is not None
        names = table[noun].unique(maintain_order=True)
        span = max(timedelta(days=3), forecaster.interval * max(28, 2 * len(table) // len(names)))
        most = min(MOST_SERIES, max(1, _MOST_POINTS // (span // forecaster.interval)))
        shown = sorted(names, key=lambda name: (noun, name) != ("group", TOTAL))[:most]
        times = pl.datetime_range(issued - span, issued, forecaster.interval, closed="left", eager=True).alias("time")
        past = _group_past(forecaster, shown, span) if noun == "group" else forecaster.history(shown)
        unwell = {} if noun == "group" else dict(health.filter(pl.col("health") != "ok")[:, :2].iter_rows())
        series = [
            _Series(
                name + (f" ({unwell[name].replace('_', ' ')})" if name in unwell else ""),
                _with_gaps(past.filter(pl.first() == name), times),
                table.filter(pl.first() == name),
            )
            for name in shown
        ]
        title = f"Forecast from {local_time(issued, timezone)}"
        return cls(series, bands(table.columns[4:], levels), timezone, title, noun, count)

    def summary(self, shown: int) -> str:
        return f"The first {shown} of " * (shown < self.count) + counted(self.count, self.noun)


def _with_gaps(readings: pl.DataFrame, times: pl.Series) -> pl.DataFrame:
    """The nearest reading to each of `times`, since a clock change shifts long intervals by an hour."""
    near = (times[1] - times[0]) / 2.1
    actual = readings.select("time", actual="value").sort("time")
    return times.to_frame().join_asof(actual, on="time", strategy="nearest", tolerance=near)


def _group_past(forecaster: Forecaster, names: list[str], span: timedelta) -> pl.DataFrame:
    assert forecaster.groups is not None
    pairs = with_total(forecaster.groups, pl.Series(forecaster.meters)).filter(pl.col("group").is_in(names))
    sums = [
        forecaster.history(meters).join(pairs, on="meter").group_by("group", "time").agg(pl.sum("value"), pl.len())
        for meters in meter_batches(forecaster, span, pairs["meter"].unique().to_list())
    ]
    whole = pl.concat(sums).group_by("group", "time").sum()
    return whole.filter(pl.col("len") >= _COMPLETE * pl.median("len").over("group"))


def page(outlook: Outlook) -> str:
    figures = [
        (label, fan_chart(past, forecast, outlook.intervals, outlook.timezone))
        for label, past, forecast in outlook.series
    ]
    picker = Picker(outlook.noun.capitalize(), figures)
    return render_page(outlook.title, outlook.summary(len(figures)), [Section("", [picker])])


def save_picture(outlook: Outlook, path: Path) -> None:
    """PNG, SVG or PDF by the extension, with a panel for each series."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    series = outlook.series[:_MOST_PANELS]
    columns = 1 if len(series) <= 4 else 2
    rows = -(-len(series) // columns)
    picture = Figure(figsize=(7 + 3.5 * columns, 1.8 + 2.1 * rows), layout="constrained")
    with rc_context({"date.converter": "concise"}):
        for place, one in enumerate(series, 1):
            _draw(picture.add_subplot(rows, columns, place), one, outlook)
    picture.suptitle(f"{outlook.title} · {outlook.summary(len(series)).lower()}")
    picture.legend(*picture.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        picture.savefig(path, dpi=120)


def _draw(axes: "Axes", series: _Series, outlook: Outlook) -> None:
    before, ahead = (on_local_clock(table["time"], outlook.timezone).to_numpy() for table in series[1:])
    for name, low, high in outlook.intervals:
        axes.fill_between(ahead, series.forecast[low], series.forecast[high], color=BLUE, alpha=0.18, lw=0, label=name)
    axes.plot(before, series.past["actual"].to_numpy(), ".-", color=INK, lw=0.9, ms=1.5, label="actual")
    axes.plot(ahead, series.forecast["mean"], ".-", color=BLUE, lw=1.6, ms=2.5, label="forecast")
    axes.set_title(inert(series.label[:70]), loc="left", fontsize=10, parse_math=False)
    axes.set_xlim(before[0], ahead[-1] + (before[1] - before[0]))
    axes.xaxis.get_offset_text().set_visible(False)
    axes.grid(color="#edf0f4")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
