"""Tasmota, Shelly, Zigbee2MQTT and DSMR-reader messages to readings, by way of their energy registers.

Which fields are registers, and what a reset or a glitch means, is decided in `metercast.readings`, as for files.
What is added here is the memory between messages: a memo for each meter, journaled with the readings.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from metercast.fleet.grid import DAY, HOUR, MICROSECOND
from metercast.readings.batch import Ledger
from metercast.readings.layouts import table_batch
from metercast.readings.messages import Record, message_record
from metercast.readings.options import Options
from metercast.readings.registers import Registers
from metercast.readings.resample import resample
from metercast.readings.sources import NoReadingsError
from metercast.readings.tables import frame_table
from metercast.readings.zones import INSTANT, NAIVE
from metercast.service.rows import Rejections, Rows, from_table

_MOST_FIELDS = 500
_MOST_KINDS = 1000
_MOST_CHANNELS = 16
_LONGEST_SPREAD = 3 * HOUR
_IDLE_KWH = 0.05  # some devices report only when their register ticks
_REGISTER_WIDTH = Registers().state.shape[1]
Memo = dict[str, Any]  # `done`, the end of the last interval given, and for each of the `channels`, a Channel


class Sighting(NamedTuple):
    """One device message. `arrived` stands in for a time that it lacks, and is None if it may be old."""

    payload: dict[str, Any]
    topic: str
    arrived: datetime | None


class _Channel(NamedTuple):
    register: list[float]  # its row of `Registers.state`
    seen: int
    spans: list[list[Any]]  # start, length and energy, for what is not yet part of a whole interval


class Devices:
    def __init__(self, timezone: str | None) -> None:
        self._timezone = timezone
        self._irrelevant: set[frozenset[str]] = set()

    def samples(self, sightings: list[Sighting], zoned: bool | None, rejections: Rejections) -> pl.DataFrame:
        """`row, meter, time, zoned, value, channel` for each register in the messages. Others are passed over."""
        kinds: dict[frozenset[str], list[tuple[Sighting, Record]]] = {}
        for sighting in sightings:
            record = message_record({"topic": sighting.topic, "payload": sighting.payload})
            if len(record) <= _MOST_FIELDS and (fields := frozenset(_filled(record))) not in self._irrelevant:
                kinds.setdefault(fields, []).append((sighting, record))
        tables = [table for fields, kind in kinds.items() for table in self._read(fields, kind, zoned, rejections)]
        return pl.concat(tables) if tables else pl.DataFrame()

    def _read(
        self, fields: frozenset[str], kind: list[tuple[Sighting, Record]], zoned: bool | None, rejections: Rejections
    ) -> list[pl.DataFrame]:
        try:
            return [self._registers(kind, zoned, rejections)]
        except (Exception, pl.exceptions.PanicException) as error:  # a message that raised would come again for ever
            if len(kind) > 1 and not isinstance(error, NoReadingsError):
                # Halve the messages until the bad one stands alone.
                halves = kind[: len(kind) // 2], kind[len(kind) // 2 :]
                return [table for half in halves for table in self._read(fields, half, zoned, rejections)]
            if not isinstance(error, NoReadingsError):
                rejections.counts["a device message that cannot be read"] += 1
            elif len(self._irrelevant) < _MOST_KINDS:
                self._irrelevant.add(fields)
            return []

    def _registers(
        self, kind: list[tuple[Sighting, Record]], zoned: bool | None, rejections: Rejections
    ) -> pl.DataFrame:
        names = _filled(kind[0][1])
        frame = pl.from_dicts([record for _, record in kind], schema=dict.fromkeys(names, pl.String))
        table = frame_table("the message", frame, pl.Series(range(len(kind)), dtype=pl.UInt32))
        batch = table_batch(replace(table, messages=True), Ledger(Options(cumulative=True, decimal="point")))
        batch = replace(batch, rows=batch.split(~pl.col("power"))[0].drop_nulls("value"))
        times, lines = batch.rows["time"], batch.rows["line"]
        if not times.count():
            arrived = [sighting.arrived for sighting, _ in kind]
            if zoned is False:
                arrived = [moment and moment.astimezone().replace(tzinfo=None) for moment in arrived]
            times = pl.Series("time", arrived, NAIVE if zoned is False else INSTANT).gather(lines)
            batch, times = replace(batch, rows=batch.rows.filter(times.is_not_null())), times.drop_nulls()
        # A register ignores all that is older than its newest sample, so a wild clock is rejected before it.
        rows = from_table(pl.DataFrame([batch.of_rows("meter"), times, batch.rows["value"]]), self._timezone)
        rejections.counts.update(rows.rejections.counts)
        channels = batch.of_rows(pl.concat_str("flow", "part", separator=" "))
        return rows.table.with_columns(channel=channels.gather(rows.table["row"]))

    def readings(
        self, samples: pl.DataFrame, memos: Mapping[str, Memo], interval: timedelta
    ) -> tuple[Rows, dict[str, Memo]]:
        """The intervals that the samples complete, as import less export, and their meters' new memos."""
        samples = (
            samples.sort("time", maintain_order=True).unique(["meter", "channel", "time"], keep="last").sort("time")
        )
        channels = _channels(samples, memos)
        keys = pl.DataFrame(list(channels), ["meter", "channel"], orient="row").with_row_index("series")
        spans = _advance(channels, samples.join(keys, on=["meter", "channel"], maintain_order="left"))
        zoned = dict(samples.select("meter", "zoned").iter_rows())
        done = {meter: memos.get(meter, {}).get("done", 0) for meter in zoned}
        whole = self._whole_intervals(spans, keys, done, interval)
        for meter, start in whole.select("meter", "time").iter_rows():
            done[meter] = max(done[meter], start + 1)
        new: dict[str, Memo] = {meter: {"done": done[meter], "channels": {}} for meter in zoned}
        for (meter, name), channel in channels.items():
            kept = _unfinished(channel.spans, interval // MICROSECOND)
            new[meter]["channels"][name] = channel._replace(spans=kept)
        table = whole.with_columns(zoned=pl.col("meter").replace_strict(zoned, return_dtype=pl.Boolean))
        return Rows(table.select("meter", "time", "zoned", "value").with_row_index("row")), new

    def _whole_intervals(
        self, spans: pl.DataFrame, keys: pl.DataFrame, done: dict[str, int], interval: timedelta
    ) -> pl.DataFrame:
        """`meter, time, value` for each interval not yet given that all of its meter's channels cover."""
        stamps = pl.col("time").cast(INSTANT if self._timezone else NAIVE)
        spans = spans.with_columns(stamps, file=pl.lit(0, pl.UInt32), line=0, stated=False)
        # One span that is not an interval long keeps `resample` from taking the others as readings already.
        if len(spans):
            spans = pl.concat(
                [spans, spans[:1].with_columns(series=pl.lit(len(keys), pl.UInt32), length=pl.lit(1, pl.Int64))]
            )
        parts = resample(spans, interval, self._timezone, Ledger(Options())).with_columns(pl.col("time").to_physical())
        signed = pl.when(pl.col("channel").str.starts_with("export")).then(-pl.col("value")).otherwise("value")
        return (
            parts.join(keys.with_columns(channels=pl.len().over("meter")), on="series")
            .group_by("meter", "time")
            .agg(value=signed.sum(), whole=pl.len() == pl.first("channels"))
            .filter("whole", pl.col("time") >= pl.col("meter").replace_strict(done, return_dtype=pl.Int64))
            .sort("time")
        )


def _filled(record: Record) -> list[str]:
    return [name for name, value in record.items() if value is not None]


def _channels(samples: pl.DataFrame, memos: Mapping[str, Memo]) -> dict[tuple[str, str], _Channel]:
    """Every live channel of the meters sampled. One that has been silent for a day no longer holds up the others."""
    channels: dict[tuple[str, str], _Channel] = {}
    for (meter,), own in samples.group_by("meter", "channel").agg(pl.max("time")).group_by("meter"):
        meter, seen = str(meter), dict(own.sort("channel").select("channel", "time").iter_rows())
        held = {name: _Channel(*each) for name, each in memos.get(meter, {}).get("channels", {}).items()}
        live = {name: each for name, each in held.items() if name in seen or each.seen > max(seen.values()) - DAY}
        for name in list(dict.fromkeys([*live, *seen]))[:_MOST_CHANNELS]:
            channel = live.get(name, _Channel([math.nan] * _REGISTER_WIDTH, 0, []))
            channels[meter, name] = channel._replace(seen=max(channel.seen, seen.get(name, 0)), spans=[*channel.spans])
    return channels


def _advance(channels: dict[tuple[str, str], _Channel], samples: pl.DataFrame) -> pl.DataFrame:
    """Move the channels on by their samples, and give all their spans as `series, time, length, value`."""
    keys = list(channels)
    registers = Registers(np.array([channel.register for channel in channels.values()], np.float64))
    for series, start, end, _, energy in registers.advance(samples).drop_nulls("value").iter_rows():
        # When energy was used during a long silence is unknown, and leaves a gap.
        if end - start <= _LONGEST_SPREAD or (energy <= _IDLE_KWH and end - start <= 7 * DAY):
            channels[keys[series]].spans.append([start, end - start, energy])
    for key, register in zip(keys, registers.state.tolist(), strict=True):
        channels[key] = channels[key]._replace(register=register)
    spans = [(series, *span) for series, channel in enumerate(channels.values()) for span in channel.spans]
    schema = {"series": pl.UInt32, "time": pl.Int64, "length": pl.Int64, "value": pl.Float64}
    return pl.DataFrame(spans, schema, orient="row")


def _unfinished(spans: list[list[Any]], interval: int) -> list[list[Any]]:
    """The spans that a later interval may still need. Those within one quarter hour, or interval, become one."""
    grain, kept = math.gcd(interval, HOUR // 4), list[list[Any]]()
    for start, length, energy in spans:
        if start + length <= spans[-1][0] - 2 * interval - HOUR:
            continue
        if kept and sum(kept[-1][:2]) == start and kept[-1][0] // grain == (start + length - 1) // grain:
            kept[-1] = [kept[-1][0], kept[-1][1] + length, kept[-1][2] + energy]
        else:
            kept.append([start, length, energy])
    return kept
