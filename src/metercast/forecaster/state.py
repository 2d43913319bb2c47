"""All that a Forecaster holds, and its saved form."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from metercast.compute.backend import check_own_module, own_module_layout
from metercast.fleet.calendar import Calendar
from metercast.fleet.exclusions import Exclusion
from metercast.fleet.fleet import Fleet
from metercast.fleet.grid import Grid
from metercast.fleet.strays import Batch, StrayGate
from metercast.fleet.weather import Weather
from metercast.forecaster.engine import Engine, Pace
from metercast.forecaster.settings import Settings
from metercast.forecaster.storage import Arrays
from metercast.models import MODELS
from metercast.models.groups import Groups

SHARDS = 64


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

    def __post_init__(self) -> None:
        check_own_module(self.module, MODELS[self.settings.model]().architecture, self.settings.device)

    def start(self, grid: Grid) -> Engine:
        self.engine = Engine(Fleet(grid, self.calendar, self.weather), self.settings, self.module)
        return self.engine

    def saved(self) -> tuple[dict[str, Any], Iterator[tuple[str, Arrays]]]:
        """JSON values, and named parts made one at a time."""
        interval, engine = self.settings.interval, self.engine
        values: dict[str, Any] = {
            "settings": asdict(self.settings) | {"interval": interval and interval.total_seconds()},
            "closed_days": sorted(day.isoformat() for day in self.calendar.closed),
            "covariates": self.weather.covariates,
            "exclusions": self.exclusions,
            "zoned": self.zoned,
            "module": own_module_layout(self.module),
            "gate": [self.gate.frontier, self.gate.passed],
        }
        parts = {"weather": self.weather.arrays, "held": self.gate.held._asdict()}
        if self.groups is not None:
            parts["groups"] = {name: _packed(self.groups.table[name]) for name in ("meter", "group")}
            parts["groups"] |= {"shared": self.groups.calibration.shared, "own": self.groups.calibration.own}
        if engine is not None:
            values["learner"], parts["learner"] = engine.learner.state()
            parts["experts"] = engine.experts.arrays()
            values |= {"grid": asdict(engine.fleet.grid), "pace": engine.pace._asdict()}
            parts["fleet"] = {"meters": _packed(engine.fleet.roster.names), "calibration": engine.calibration.shared}

        def every_part() -> Iterator[tuple[str, Arrays]]:
            yield from parts.items()
            if engine is not None:
                shards = engine.fleet.roster.keys % np.uint64(SHARDS)
                for shard in np.unique(shards):
                    rows = np.flatnonzero(shards == shard)
                    yield (
                        f"shard{shard}",
                        {"rows": rows} | {name: held[rows] for name, held in _by_meter(engine).items()},
                    )

        return values, every_part()

    @classmethod
    def restored(cls, values: dict[str, Any], parts: Iterator[tuple[str, Arrays]], device: str, module: Any) -> Self:
        interval = values["settings"]["interval"]
        changed = {"interval": interval and timedelta(seconds=interval), "device": device}
        settings = Settings(**values["settings"] | changed)
        state = cls(settings, Calendar(settings.country), module, zoned=values["zoned"])
        state.calendar.close(values["closed_days"])
        state.exclusions = [Exclusion(*exclusion) for exclusion in values["exclusions"]]
        state.gate.frontier, state.gate.passed = values["gate"]
        if "grid" in values:
            state.start(Grid(**values["grid"])).pace = Pace(**values["pace"])
        for name, arrays in parts:
            state._restore_part(name, {key: np.array(array) for key, array in arrays.items()}, values)
        return state

    def _restore_part(self, name: str, arrays: Arrays, values: dict[str, Any]) -> None:
        match name, self.engine:
            case "weather", _:
                self.weather.restore(values["covariates"], arrays)
            case "held", _:
                self.gate.held = Batch(**arrays)
            case "groups", _:
                self.groups = Groups(pl.DataFrame({key: _unpacked(arrays[key]) for key in ("meter", "group")}))
                self.groups.calibration.shared, self.groups.calibration.own = arrays["shared"], arrays["own"]
            case "learner", Engine() as engine:
                engine.learner.restore(values["learner"], arrays)
            case "experts", Engine() as engine:
                engine.experts.restore(arrays)
            case "fleet", Engine() as engine:
                engine.fleet.roster.enrol(_unpacked(arrays["meters"]))
                engine.reserve()
                engine.calibration.shared = arrays["calibration"]
            case _, Engine() as engine:
                for key, held in _by_meter(engine).items():
                    held[arrays["rows"]] = arrays[key]


def _by_meter(engine: Engine) -> Arrays:
    return {
        "readings": engine.fleet.history.values,
        "newest": engine.fleet.history.newest,
        "excluded_until": engine.fleet.excluded_until,
        "taught": engine.taught,
        "stretch": engine.calibration.own,
    }


def _packed(texts: pl.Series) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(texts.to_list()).encode(), np.uint8)


def _unpacked(packed: NDArray[np.uint8]) -> pl.Series:
    return pl.Series(json.loads(packed.tobytes()), dtype=pl.String)
