"""How a node is doing, as JSON and for Prometheus."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from metercast.readings import format_duration
from metercast.service.node import Node

_ROLLING_STEPS = 7
# The section and field of `status` behind each metric. A name that ends in _total is a counter.
_METRICS = {
    "meters": ("", "meters", "Meters that have a reading."),
    "readings_total": ("", "readings", "Distinct readings accepted, over the life of the state folder."),
    "arrival_rate": ("", "arrival_rate", "Readings a second, over the last ten seconds."),
    "ingest_queue": ("", "waiting", "Deliveries waiting for the journal."),
    "updates_total": ("learning", "updates", "Updates of the model."),
    "rollbacks_total": ("learning", "rollbacks", "Updates that were undone."),
    "update_queue": ("learning", "queue", "Instances waiting for an update."),
    "update_batch": ("learning", "batch", "New instances in the last update."),
    "update_epochs": ("learning", "epochs", "Samples trained for each new instance in the last update."),
    "trained_share": ("learning", "trained_share", "The share of readings that were trained on."),
    "loss_ratio": ("learning", "loss_ratio", "Recent loss over its usual level."),
    "learning_seconds_total": ("learning", "seconds", "Time spent learning."),
    "model_age_seconds": ("learning", "model_age_seconds", "Time since the last learning step, or since the start."),
    "rolling_rmse": ("accuracy", "rmse", "Root mean squared error up to a day ahead, over the last seven steps."),
    "rolling_baseline_rmse": ("accuracy", "baseline_rmse", "The same for the 7-day mean."),
    "rolling_coverage": ("accuracy", "coverage", "The share of readings between p10 and p90."),
    "journal_bytes": ("storage", "journal_bytes", "The size of the journal."),
    "journal_written_bytes_total": ("storage", "bytes_journaled", "Bytes written to the journal."),
    "snapshot_written_bytes_total": ("storage", "bytes_in_snapshots", "Bytes written in snapshots."),
    "snapshots_total": ("storage", "snapshots", "Snapshots completed."),
}
_PEER_METRICS = {"up": "Whether a peer answers.", "readings_held": "Readings that a peer has yet to be handed."}


def status(node: Node) -> dict[str, Any]:
    forecaster, store = node.forecaster, node.store
    return {
        "name": node.settings.name,
        "meters": forecaster.meter_count,
        "readings": forecaster.readings,
        "interval": forecaster.interval and format_duration(forecaster.interval),
        "timezone": forecaster.settings.timezone,
        "watermark": forecaster.watermark,
        "uptime_seconds": time.monotonic() - node.started_at,
        "arrival_rate": node.arrival_rate,
        "waiting": node.waiting,
        "outcomes": _without_source(node.outcomes),
        "rejected": _without_source(node.rejected),
        "brokers": dict(node.links),
        "peers": node.peers(),
        "learning": _learning(node),
        "accuracy": _accuracy(node),
        "storage": {
            name: getattr(store, name)
            for name in ("fault", "journal_bytes", "snapshotting", "snapshots", "bytes_journaled", "bytes_in_snapshots")
        },
    }


def _without_source(counts: Counter[tuple[str, str]]) -> dict[str, int]:
    summed: Counter[str] = Counter()
    for (_, name), count in dict(counts).items():
        summed[name] += count
    return dict(summed)


def _learning(node: Node) -> dict[str, Any]:
    forecaster, trainer = node.forecaster, node.trainer
    learning = {
        "policy": forecaster.settings.policy,
        "training": trainer.busy,
        "readings_waiting": forecaster.untaught,
        "seconds": trainer.seconds,
        "seconds_per_instance": trainer.cost.per_sample if trainer.last_step_at else None,
        "seconds_per_step": trainer.cost.per_update if trainer.last_step_at else None,
        "model_age_seconds": time.monotonic() - (trainer.last_step_at or node.started_at),
    }
    updates = forecaster.updates if forecaster.grid else None
    names = {"batch": "last_batch", "epochs": "last_epochs"}
    for name in ("updates", "rollbacks", "queue", "batch", "epochs", "trained_share", "loss_ratio"):
        learning[name] = getattr(updates, names.get(name, name), 0)
    learning["drift"] = [
        {"start": _moment(event.start), "end": _moment(event.end), "peak": event.peak}
        for event in (updates.drift_events if updates else ())
    ]
    return learning


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _accuracy(node: Node) -> dict[str, float | None]:
    recent = node.forecaster.accuracy.tail(_ROLLING_STEPS)
    return {
        name: float(np.average(recent[name] ** power, weights=recent["forecasts"]) ** (1 / power))
        if len(recent)
        else None
        for name, power in (("rmse", 2), ("baseline_rmse", 2), ("coverage", 1))
    }


class Metrics(Collector):
    """No metric has a meter for a label, so their number is fixed and they name no one."""

    def __init__(self, node: Node) -> None:
        self._node, self._registry = node, CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        node, now = self._node, status(self._node)
        for name, (section, field, meaning) in _METRICS.items():
            if (value := (now[section] if section else now)[field]) is not None:
                family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                yield family(f"metercast_{name}", meaning, value)
        for name, label, counts in (("received", "outcome", node.outcomes), ("rejected", "reason", node.rejected)):
            counter = CounterMetricFamily(f"metercast_{name}", f"Rows by input and {label}.", labels=["source", label])
            for labels, count in dict(counts).items():
                counter.add_metric(labels, count)
            yield counter
        links = GaugeMetricFamily("metercast_broker_up", "Whether a broker is connected.", labels=["broker"])
        for broker, connected in now["brokers"].items():
            links.add_metric([broker], connected)
        yield links
        for name, meaning in _PEER_METRICS.items():
            gauge = GaugeMetricFamily(f"metercast_peer_{name}", meaning, labels=["peer"])
            for peer in now["peers"]:
                gauge.add_metric([peer["url"]], peer[name])
            yield gauge
