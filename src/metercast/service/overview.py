"""Views of the whole fleet. They cost seconds in a large one, so they are made on demand and kept for a while."""

import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import polars as pl

from metercast.evaluation.fan import BLUE, fan_chart
from metercast.evaluation.page import Figure
from metercast.evaluation.wording import on_local_clock
from metercast.forecaster.changes import Change
from metercast.models.groups import TOTAL
from metercast.service.node import Node

_View = TypeVar("_View")
_BAND = [("80% interval", "p10", "p90")]
_DAYS_SHOWN = 3
_ALWAYS_FRESH = 0.05  # seconds; a view that costs less is never kept past a change
_KEPT_FOR = 20  # times what it cost, so that watching a node takes a twentieth of it


class _Kept(Generic[_View]):
    def __init__(self, node: Node, make: Callable[[], _View]) -> None:
        self._node, self._make, self._lock = node, make, threading.Lock()
        self._view: _View | None = None
        self._version, self._void_before, self._until = -1, 0, 0.0
        node.listeners.append(self._note)

    def get(self) -> _View:
        with self._lock:
            view = self._view
            expired = self._version != self._node.version and time.monotonic() >= self._until
            if view is None or expired or self._version < self._void_before:
                self._version, began = self._node.version, time.monotonic()
                view = self._view = self._make()
                cost = time.monotonic() - began
                self._until = began + _KEPT_FOR * cost * (cost > _ALWAYS_FRESH)
            return view

    def _note(self, change: Change) -> None:
        if change.kind == "forget":
            self._view, self._void_before = None, self._node.version


class Overview:
    def __init__(self, node: Node) -> None:
        self._forecaster = node.forecaster
        self.health = _Kept(node, self._health)
        self.total = _Kept(node, self._total)

    def meters(self, search: str, health: list[str]) -> pl.DataFrame:
        table = self.health.get()
        if search:
            table = table.filter(pl.col("meter").str.to_lowercase().str.contains(search.lower(), literal=True))
        return table.filter(pl.col("health").is_in(health)) if health else table

    def meter_chart(self, meter: str) -> Figure:
        forecaster = self._forecaster
        return self._chart(forecaster.recent([meter], _DAYS_SHOWN), forecaster.forecast(meters=[meter]))

    def accuracy_chart(self) -> Figure:
        table, timezone = self._forecaster.accuracy, self._forecaster.settings.timezone
        days = on_local_clock(table["time"], timezone).dt.strftime("%Y-%m-%d %H:%M").to_list()
        lines: list[dict[str, Any]] = [
            {"x": days, "y": table[column].to_list(), "name": name, "mode": "lines+markers", "marker": {"size": 4}}
            | {"line": {"color": colour}}
            for column, name, colour in (("baseline_rmse", "7-day mean", "#8a94a3"), ("rmse", "metercast", BLUE))
        ]
        axes = {"xaxis": {"type": "date"}, "yaxis": {"title": {"text": "RMSE"}, "rangemode": "tozero"}}
        return {"data": lines, "layout": {"hovermode": "x unified", **axes}}

    def _health(self) -> pl.DataFrame:
        if self._forecaster.watermark is None:
            return pl.DataFrame(schema={"meter": pl.String, "health": pl.String, "last_reading": pl.Datetime("us")})
        return self._forecaster.health()

    def _total(self) -> Figure:
        forecast = self._forecaster.forecast_groups().filter(pl.col("group") == TOTAL)
        return self._chart(self._forecaster.recent(None, _DAYS_SHOWN), forecast)

    def _chart(self, actual: pl.DataFrame, forecast: pl.DataFrame) -> Figure:
        return fan_chart(actual.rename({"value": "actual"}), forecast, _BAND, self._forecaster.settings.timezone)
