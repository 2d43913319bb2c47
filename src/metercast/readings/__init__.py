"""Files and messages to one table of `meter, time, value`."""

from metercast.readings.companions import read_groups, read_weather
from metercast.readings.durations import format_duration, parse_duration, parse_interval
from metercast.readings.frames import as_frame, as_instants, as_readings
from metercast.readings.intervals import infer_interval
from metercast.readings.reader import Understood, examine, read, survey
from metercast.readings.zones import check_timezone, parse_time

__all__ = [
    "Understood",
    "as_frame",
    "as_instants",
    "as_readings",
    "check_timezone",
    "examine",
    "format_duration",
    "infer_interval",
    "parse_duration",
    "parse_interval",
    "parse_time",
    "read",
    "read_groups",
    "read_weather",
    "survey",
]
