import sys
from datetime import UTC, date, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from metercast import InputError
from metercast.readings import as_instants, as_readings

COLUMNS = {"value": [2, None, 2], "meter": [7, 8, 7], "time": [datetime(2024, 7, 1, hour) for hour in (3, 2, 3)]}


@pytest.mark.parametrize(
    "make", [pl.DataFrame, pl.LazyFrame, pa.table, pd.DataFrame, lambda data: pd.DataFrame(data).set_index("time")]
)
def test_rows_are_typed_but_kept_as_they_are(make):
    readings = as_readings(make(COLUMNS), "Europe/Paris")
    one, midnight = (datetime(2024, 7, 1, hour, tzinfo=UTC) for hour in (1, 0))
    assert readings.rows() == [("7", one, 2.0), ("8", midnight, None), ("7", one, 2.0)]
    assert readings.dtypes == [pl.String, pl.Datetime("us", "UTC"), pl.Float64]


def test_pandas_needs_no_pyarrow(monkeypatch):
    table = pd.DataFrame(COLUMNS | {"meter": ["a", None, "a"]}).astype({"meter": object})
    table["time"] = table["time"].dt.tz_localize("Europe/Paris")
    expected = as_readings(table)
    monkeypatch.delitem(sys.modules, "pyarrow")
    assert as_readings(table).equals(expected)


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("2024-07-01T02:00:00+02:00", datetime(2024, 7, 1, tzinfo=UTC)),
        ("2024-07-01 02:00", datetime(2024, 7, 1, 2)),
        (date(2024, 7, 1), datetime(2024, 7, 1)),
    ],
)
def test_text_and_dates_become_times(time, expected):
    assert as_instants(pl.DataFrame({"time": [time, None]}))["time"].to_list() == [expected, None]


def test_each_meter_has_its_own_repeated_hour():
    table = pl.DataFrame({"meter": ["a", "b", "a", "b"], "time": [datetime(2024, 10, 27, 2)] * 4})
    assert as_instants(table, "Europe/Paris")["time"].dt.hour().to_list() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("meters.csv", "use metercast.read"),
        ({"meter": ["a"]}, "no time or value column"),
        (COLUMNS | {"time": [1, 2, 3]}, "holds Int64"),
        (COLUMNS | {"time": ["a", "b", "c"]}, "ISO 8601"),
    ],
)
def test_a_wrong_table_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        as_readings(table)
