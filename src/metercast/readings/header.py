"""Finding the column names among the titles, notes and units at the top of a table."""

import re
from collections import Counter
from dataclasses import dataclass

from metercast.readings.cells import clean, is_date, is_number
from metercast.readings.vocabulary import label, plain

HEAD_ROWS = 300
UNNAMED_COLUMN = "column"
_HEADER_ROWS = 3  # how far above the data the names may be

Row = list[str]


@dataclass(frozen=True)
class Header:
    names: Row
    titles: list[Row]  # the rows above the names
    body: int  # the index of the first row below them
    score: tuple[int, ...]  # how sure it is, for choosing between separators


def find_header(head: list[Row]) -> Header | None:
    """The header among the first rows of a table, or None if no row has two cells."""
    filled = {index: [clean(cell) for cell in row] for index, row in enumerate(head)}
    filled = {index: row for index, row in filled.items() if any(row)}
    dated = {index: {at for at, cell in enumerate(row[:100]) if is_date(cell)} for index, row in filled.items()}
    dated = {index: columns for index, columns in dated.items() if _count(filled[index]) > 1}
    votes = Counter(column for columns in dated.values() for column in sorted(columns))
    headers = [_by_words(filled, index) for index in dated if not votes or not dated[index]][:30]
    # A date in a title must not outvote a table whose stamps are plain numbers, or that has none.
    if votes and (max(votes.values()) > len(filled) / 4 or not any(header.score[1] for header in headers)):
        column = max(votes, key=lambda at: (votes[at], _last_row(dated, at)))
        headers = _above_dates(filled, {index for index in dated if column in dated[index]}, column)
    return max(headers, key=lambda header: header.score, default=None)


def _last_row(dated: dict[int, set[int]], column: int) -> int:
    return max(index for index, columns in dated.items() if column in columns)


def _count(row: Row) -> int:
    return sum(map(bool, row))


def _by_words(rows: dict[int, Row], index: int) -> Header:
    """A row taken as the header of a table without dates."""
    row = rows[index]
    known = sum(label(cell).only(*label(cell).tags) for cell in row[:100])
    fits = _count(row) >= Counter(map(_count, rows.values())).most_common(1)[0][0]
    titles = [rows[above] for above in rows if above < index]
    return Header(row, titles, index + 1, (0, fits and known > 0, min(known, 2), fits, _count(row) if fits else 0))


def _above_dates(rows: dict[int, Row], data: set[int], column: int) -> list[Header]:
    """One possible header for each run of rows that have a date in the column."""
    order = list(rows)
    headers = []
    for position, index in enumerate(order):
        if index not in data or (position and order[position - 1] in data):
            continue
        above = [each for each in order[max(position - _HEADER_ROWS, 0) : position] if each not in data]
        above = [each for each in reversed(above) if _count(rows[each]) > 1 or not rows[each][0]]
        named = [each for each in above if _names_time(rows[each], column)]
        if not named and index == min(data):
            # The first rows of data may have broken stamps.
            alike = (each for each in reversed(order[:position]) if _count(rows[each]) == _count(rows[index]))
            named = [each for each in alike if _names_time(rows[each], column) and not any(map(is_number, rows[each]))]
        wordy = sorted(above, key=lambda each: (any(map(is_number, rows[each])), -_count(rows[each])))
        if above:
            headers.append(_header_at(rows, (named or wordy)[0], index, bool(named)))
        elif index == min(data):
            names = [f"{UNNAMED_COLUMN} {number}" for number in range(1, len(rows[index]) + 1)]
            names[0] = "id" if column else names[0]
            headers.append(Header(names, [rows[each] for each in order[:position]], index, (1, 0, len(names), 0)))
    # Without a word for time, a row that follows data is a broken row of it rather than a header.
    return headers if any(header.score[1] for header in headers) else headers[:1]


def _names_time(row: Row, column: int) -> bool:
    return column < len(row) and label(row[column]).has("time", "start", "end", "period", "day")


def _header_at(rows: dict[int, Row], index: int, first_data: int, named: bool) -> Header:
    names, body = rows[index], index + 1
    titles = [rows[above] for above in rows if above < index]
    if titles and len(set(filter(None, names))) < _count(names) and len(titles[-1]) > 1:
        # Repeated names are told apart by the row above, where each cell may span several columns.
        names = _joined(_spanned(titles.pop(), len(names)), names)
    for below in (each for each in rows if index < each < min(first_data, index + _HEADER_ROWS)):
        if any(re.search(r"\d", cell) and not label(cell).unit for cell in rows[below]):
            break
        names, body = _joined(names, [cell if plain(cell) else "" for cell in rows[below]]), below + 1
    return Header(names, titles, body, (1, named, _count(names), 1))


def _spanned(row: Row, width: int) -> Row:
    cells = _padded(row, width)
    for at in range(1, width):
        cells[at] = cells[at] or cells[at - 1]
    return cells


def _joined(upper: Row, lower: Row) -> Row:
    width = max(len(upper), len(lower))
    return [f"{top} {bottom}".strip() for top, bottom in zip(_padded(upper, width), _padded(lower, width), strict=True)]


def _padded(row: Row, width: int) -> Row:
    return row + [""] * (width - len(row))
