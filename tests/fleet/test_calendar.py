from datetime import date

import pytest

from metercast.fleet.calendar import Calendar


def kind(country, day):
    number = (day - date(1970, 1, 1)).days
    return Calendar(country).days(number, number + 1)[:, 0].tolist()


@pytest.mark.parametrize(
    ("country", "day", "expected"),
    [
        (None, date(2024, 5, 9), [3, 0, 0]),
        ("FR", date(2024, 5, 9), [6, 1, 0]),  # Ascension Day
        ("FR", date(2024, 5, 10), [4, 0, 1]),  # the bridge after it
        ("FR", date(2024, 5, 11), [5, 0, 0]),
        ("DE", date(2024, 12, 30), [0, 0, 1]),  # between Christmas and New Year
        ("au-vic", date(2024, 11, 5), [6, 1, 0]),  # Melbourne Cup
        ("AU-NSW", date(2024, 11, 5), [1, 0, 0]),
        ("EG", date(2024, 2, 9), [5, 0, 0]),  # a Friday, where the weekend starts
        ("EG", date(2024, 2, 11), [0, 0, 0]),
    ],
)
def test_kinds_of_day(country, day, expected):
    assert kind(country, day) == expected
