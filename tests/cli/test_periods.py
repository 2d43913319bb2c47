from datetime import UTC, date, datetime

import pytest

from metercast import InputError
from metercast.cli.periods import closed_days, exclusion


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_closed_days_come_from_a_file_as_people_save_it(tmp_path, encoding):
    path = tmp_path / "closed.csv"
    text = 'date;why\r\n"2024-12-24..2024-12-25";Noël\r\n\r\n# stocktaking\r\n2025-01-02 # and audit\r\n'
    path.write_bytes(text.encode(encoding))
    assert closed_days(str(path)) == [date(2024, 12, 24), date(2024, 12, 25), date(2025, 1, 2)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2024-01-01\n03/04/2024\n", "line 2"),
        ("date\n2024-01-05..2024-01-01\n", "backwards"),
        ("no dates\n", "no date"),
    ],
)
def test_a_bad_file_of_days_is_named(tmp_path, text, cause):
    (tmp_path / "closed.txt").write_text(text)
    with pytest.raises(InputError, match=f"closed.txt.*{cause}"):
        closed_days(str(tmp_path / "closed.txt"))


def test_a_start_and_an_end_column_are_one_range(tmp_path):
    (tmp_path / "closed.csv").write_text("from,to,why\n2024-12-30,2025-01-01,holidays\n")
    assert closed_days(str(tmp_path / "closed.csv")) == closed_days("2024-12-30..2025-01-01")


def test_an_excluded_day_runs_from_one_local_midnight_to_the_next():
    start, end = datetime(2024, 3, 30, 23, tzinfo=UTC), datetime(2024, 3, 31, 22, tzinfo=UTC)
    assert exclusion("2024-03-31", "Europe/Paris") == (start, end, None)


def test_an_exclusion_may_name_a_meter_and_times():
    found = exclusion("a=b=2024-03-01T06:00..2024-03-01 18:00", None)
    assert found == (datetime(2024, 3, 1, 6), datetime(2024, 3, 1, 18), ["a=b"])


@pytest.mark.parametrize("text", ["", "march", "2024-03-01..", "2024-03-01T06:00", "9999-12-31", "=2024-03-01"])
def test_a_bad_exclusion_is_refused(text):
    with pytest.raises(InputError, match="--exclude"):
        exclusion(text, None)
