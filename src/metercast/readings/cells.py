"""Single cells of text: tidying them, and telling what kind of thing they hold."""

import re

import polars as pl

_PADDING = " \t\n\u00a0\u200b\u200e\u200f\ufeff"
# Spreadsheets write ="007" to keep zeros, and a space before a quote hides it from a CSV parser.
_WRAPPED = r'^=?"(.*)"$'

_WORD = r"[^\W\d_]{2,10}\.?"
_DATE = re.compile(
    rf"""(?:{_WORD},?\s+)?
    (?: \d{{4}}\s?[-/.年년]\s?\d\d?\s?[-/.月월]\s?\d\d?
      | \d\d?[-/.]\s?\d\d?[-/.]\s?(?:\d{{4}}|\d\d)
      | \d{{1,4}}(?:st|nd|rd|th|\.)?[-/ ]?(?:de\ )?{_WORD},?[-/ ]?(?:de\ )?(?:\d{{4}}|\d\d)
      | {_WORD}[-/ ]\d\d?(?:st|nd|rd|th)?,?[-/ ]\d{{4}}
      | (?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d\d){{0,3}}
    )(?:[-T\s,_:.日일][^;|\t]{{0,70}})?""",
    re.VERBOSE,
)
_CLOCK = re.compile(r"\d\d?(?:[:h]\d\d|\s?[ap]\.?m\b).{0,30}|[012]\d ?- ?[012]\d", re.IGNORECASE)
_NUMBER = re.compile(
    r"[-+−(]?[$€£]?\s?[.,]?\d[\d.,'\u2019\s]*(?:e[-+]?\d+)?[-)]?\s?(?:[kmg]?wh?|°[cf]?)?", re.IGNORECASE
)


def clean(cell: str) -> str:
    cell = cell.strip(_PADDING)
    return re.sub(_WRAPPED, r"\1", cell).strip(_PADDING) if '"' in cell else cell


def cleaned(cells: pl.Series) -> pl.Series:
    """`clean` for a column, with null for an empty cell."""
    text = cells.cast(pl.String).str.strip_chars(_PADDING).str.replace(_WRAPPED, "$1").str.strip_chars(_PADDING)
    return text.replace("", None)


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def distinct(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The different cells of a column in order of appearance, and each row's place among them.

    Ids and stamps repeat so much that interpreting each only once is most of the speed of reading.
    """
    cells = column.unique(maintain_order=True)
    places = pl.int_range(len(cells), dtype=pl.UInt32, eager=True)
    if isinstance(column.dtype, pl.Categorical) and cells.count():
        # Codes are small numbers, so a table of them saves the time and memory of a join. Null takes the next code.
        spare = pl.select(pl.lit(cells.to_physical()).max()).item() + 1
        by_code = pl.zeros(spare + 1, pl.UInt32, eager=True).scatter(cells.to_physical().fill_null(spare), places)
        return cells, by_code.gather(column.to_physical().fill_null(spare))
    return cells, column.to_physical().replace_strict(cells.to_physical(), places, return_dtype=pl.UInt32)
