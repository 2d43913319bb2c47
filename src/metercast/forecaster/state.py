"""All that a Forecaster holds, and its saved form."""

import copy
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.compute.backend import check_own_module, own_module_layout
from metercast.fleet.calendar import Calendar
from metercast.fleet.exclusions import Exclusion
from metercast.fleet.fleet import Fleet
from metercast.fleet.grid import Grid
from metercast.fleet.history import FrozenHistory
from metercast.fleet.roster import stable_keys
from metercast.fleet.strays import Batch, StrayGate
from metercast.fleet.weather import Weather
from metercast.forecaster.engine import Engine, Pace, Trainer, train_at_once
from metercast.forecaster.settings import Settings
from metercast.forecaster.storage import Arrays
from metercast.models import MODELS
from metercast.models.groups import Groups

SHARDS = 64
_BLOCK_BYTES = 2**20  # a shard's rings are cut by time into blocks of this size, so that most stay as they were
_MOST_BLOCKS = 14


class Snapshot(NamedTuple):
    """JSON values, and named parts that are made one at a time."""

    values: dict[str, Any]
    parts: Iterator[tuple[str, Arrays]]
    close: Callable[[], None]


@dataclass
class State:
    settings: Settings
    calendar: Calendar
    module: Any = None  # the user's own PyTorch network; only its weights are saved
    weather: Weather = field(default_factory=Weather)
    gate: StrayGate = field(default_factory=StrayGate)
    exclusions: list[Exclusion] = field(default_factory=list)
    groups: Groups | None = None
    zoned: bool | None = None  # whether stamps are instants, once any has been seen
    engine: Engine | None = None  # once the first readings have fixed the grid
    tombstones: frozenset[int] = frozenset()  # the keys of deleted meters
    memos: dict[str, Any] = field(default_factory=dict)  # what a node's inputs remember about each meter, as JSON
    trainer: Trainer = train_at_once

    def __post_init__(self) -> None:
        check_own_module(self.module, MODELS[self.settings.model]().architecture, self.settings.device)

    def start(self, grid: Grid) -> Engine:
        self.engine = Engine(Fleet(grid, self.calendar, self.weather), self.settings, self.module)
        return self.engine

    def deleted(self, meters: pl.Series) -> pl.Series:
        """Whether each id has a tombstone."""
        if not self.tombstones:
            return pl.repeat(False, len(meters), eager=True)
        suspects = meters if self.engine is None else meters.filter(self.engine.fleet.roster.find(meters) < 0)
        suspects = suspects.drop_nulls().unique()
        buried = np.isin(stable_keys(suspects), np.fromiter(self.tombstones, np.uint64))
        return meters.is_in(suspects.filter(buried).implode())

    def change_weather(self, change: Callable[[Weather], None]) -> None:
        """Change a copy and swap it in, since other threads may be reading the weather."""
        weather = copy.copy(self.weather)
        change(weather)
        self.weather = weather
        if self.engine is not None:
            self.engine.fleet.weather = weather

    def forget(self, meter: str) -> None:
        name = pl.Series([meter], dtype=pl.String)
        key = int(stable_keys(name)[0])
        self.tombstones |= {key}
        self.memos.pop(meter, None)
        self.change_weather(lambda weather: weather.forget(key))
        self.exclusions = [
            each._replace(meters=each.meters and [other for other in each.meters if other != meter])
            for each in self.exclusions
        ]
        if self.groups is not None:
            self.groups = Groups.of(self.groups.table.filter(pl.col("meter") != meter), self.groups)
        if self.engine is not None:
            self.engine.learner.forget(key)
        self.release(name)

    def release(self, meters: pl.Series) -> None:
        """Drop the readings of meters, with no tombstone."""
        if self.engine is not None and (rows := self.engine.fleet.roster.find(meters)).max() >= 0:
            self.gate.held = self.gate.held.take(~np.isin(self.gate.held.rows, rows))
            self.engine.release(rows[rows >= 0])

    def snapshot(self, lasting: bool = False) -> Snapshot:
        """With `lasting`, it stays as the state is now while more is learned, until it is closed."""
        values, parts = self._shared()
        engine, memos, groups = self.engine, dict(self.memos), self.groups
        if lasting:
            parts = {name: {key: array.copy() for key, array in arrays.items()} for name, arrays in parts.items()}
        meters = iter(()) if engine is None else _meter_parts(engine, self.gate.held, lasting)

        def every_part() -> Iterator[tuple[str, Arrays]]:
            if groups is not None:
                parts["groups"] |= {name: _packed(groups.table[name].to_list()) for name in ("meter", "group")}
            yield from parts.items()
            yield "memos", {"memos": _packed(memos)}
            yield from meters

        def close() -> None:
            if engine is not None and lasting:
                engine.frozen = None

        return Snapshot(values, every_part(), close)

    def _shared(self) -> tuple[dict[str, Any], dict[str, Arrays]]:
        """The values and the parts that are no one meter's."""
        interval, engine = self.settings.interval, self.engine
        values: dict[str, Any] = {
            "settings": asdict(self.settings) | {"interval": interval and interval.total_seconds()},
            "closed_days": sorted(day.isoformat() for day in self.calendar.closed),
            "covariates": self.weather.covariates,
            "exclusions": list(self.exclusions),
            "tombstones": sorted(self.tombstones),
            "zoned": self.zoned,
            "module": own_module_layout(self.module),
            "gate": [self.gate.frontier, self.gate.passed],
        }
        parts = {"weather": self.weather.arrays}
        if self.groups is not None:
            parts["groups"] = {"shared": self.groups.calibration.shared, "own": self.groups.calibration.own}
        if engine is not None:
            values["learner"], parts["learner"] = engine.learner.state()
            values |= {"grid": asdict(engine.fleet.grid), "pace": engine.pace._asdict()}
            values |= {"scorecard": engine.scorecard.steps, "overheard": engine.fleet.overheard}
            parts["calibration"] = {"shared": engine.calibration.shared}
        return values, parts

    @classmethod
    def restored(cls, values: dict[str, Any], parts: Iterator[tuple[str, Arrays]], device: str, module: Any) -> Self:
        interval = values["settings"]["interval"]
        changed = {"interval": interval and timedelta(seconds=interval), "device": device}
        settings = Settings(**values["settings"] | changed)
        state = cls(settings, Calendar(settings.country), module, zoned=values["zoned"])
        state.calendar.close(values["closed_days"])
        state.exclusions = [Exclusion(*exclusion) for exclusion in values["exclusions"]]
        state.tombstones = frozenset(values["tombstones"])
        state.gate.frontier, state.gate.passed = values["gate"]
        if "grid" in values:
            state.start(Grid(**values["grid"])).pace = Pace(**values["pace"])
        for name, arrays in parts:
            state._restore_part(name, {key: np.array(array) for key, array in arrays.items()}, values)
        if state.engine is not None:
            state.engine.scorecard.steps = values["scorecard"]
            state.engine.fleet.overheard = values["overheard"]
            state.engine.find_watermark()
        return state

    def _restore_part(self, name: str, arrays: Arrays, values: dict[str, Any]) -> None:
        match name, self.engine:
            case "weather", _:
                self.weather.restore(values["covariates"], arrays)
            case "held", _:
                self.gate.held = Batch(**arrays)
            case "memos", _:
                self.memos = json.loads(arrays["memos"].tobytes())
            case "groups", _:
                self.groups = Groups(pl.DataFrame({key: _unpacked(arrays[key]) for key in ("meter", "group")}))
                self.groups.calibration.shared, self.groups.calibration.own = arrays["shared"], arrays["own"]
            case "learner", Engine() as engine:
                engine.learner.restore(values["learner"], arrays)
            case "experts", Engine() as engine:
                engine.experts.restore(arrays)
            case "calibration", Engine() as engine:
                engine.calibration.shared = arrays["shared"]
            case "fleet", Engine() as engine:
                engine.fleet.roster.enrol(_unpacked(arrays["meters"]), engine.reserve)
            case _, Engine() as engine if "readings" in arrays:
                engine.fleet.history.values[arrays["rows"], slice(*arrays["cells"])] = arrays["readings"]
            case _, Engine() as engine:
                for key, held in _by_meter(engine).items():
                    held[arrays["rows"]] = arrays[key]


def _meter_parts(engine: Engine, held: Batch, lasting: bool) -> Iterator[tuple[str, Arrays]]:
    """The roster, the readings held back and the shards, numbered without the rows of forgotten meters."""
    roster, frozen = engine.fleet.roster, FrozenHistory(engine.fleet.history)
    experts = copy.copy(engine.experts)
    names, kept = roster.names, np.delete(np.arange(len(roster)), roster.retired)
    shards = roster.keys[kept] % np.uint64(SHARDS)
    columns = {name: array[kept] for name, array in _by_meter(engine).items()}
    if lasting:
        engine.frozen = frozen

    def parts() -> Iterator[tuple[str, Arrays]]:
        yield "fleet", {"meters": _packed(names.gather(kept).to_list())}
        yield "experts", experts.arrays(kept)
        yield "held", held._replace(rows=np.searchsorted(kept, held.rows))._asdict()
        for shard in np.unique(shards):
            rows = np.flatnonzero(shards == shard)
            yield f"shard{shard}", {"rows": rows} | {name: array[rows] for name, array in columns.items()}
            rings = frozen.values(kept[rows])
            blocks = min(math.ceil(rings.nbytes / _BLOCK_BYTES), _MOST_BLOCKS)
            for block, cells in enumerate(pairwise(np.arange(blocks + 1) * rings.shape[1] // blocks)):
                arrays = {"rows": rows, "cells": np.array(cells), "readings": rings[:, slice(*cells)]}
                yield f"shard{shard}block{block}", arrays

    return parts()


def _by_meter(engine: Engine) -> Arrays:
    return {
        "newest": engine.fleet.history.newest,
        "excluded_until": engine.fleet.excluded_until,
        "taught": engine.taught,
        "stretch": engine.calibration.own,
    }


def _packed(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _unpacked(packed: NDArray[np.uint8]) -> pl.Series:
    return pl.Series(json.loads(packed.tobytes()), dtype=pl.String)
