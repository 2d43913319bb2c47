"""Numbers as each country writes them."""

import polars as pl

from metercast.errors import InputError
from metercast.readings.cells import cleaned
from metercast.readings.tables import Table
from metercast.readings.vocabulary import terms

_EXAMPLES = 5000
_MARKS = {"point": ".", "comma": ","}


def decimal_mark(table: Table, keys: list[str], given: str | None) -> str:
    """The decimal mark of the given columns of a table. 1,234 alone does not tell, and is refused."""
    if given:
        return _MARKS[given]
    columns = [table.sample[key] for key in keys[:100] if table.sample[key].dtype == pl.String]
    if not columns or (table.separator is None and not any(column.str.contains(",").any() for column in columns)):
        return "."
    text = _bare(pl.concat(columns).unique(maintain_order=True).head(_EXAMPLES)).drop_nulls()
    text = text.filter(text.str.contains(r"^-?[\d.,]+$"))
    unsure = text.filter(text.str.contains(r"^-?[1-9]\d{0,2}[.,]\d{3}$"))
    sure = text.filter(~text.is_in(unsure.implode()))
    votes = {mark: sure.str.contains(_proves(mark, other)).sum() for mark, other in (".,", ",.")}
    likely = max(votes, key=lambda mark: votes[mark])
    if votes[likely] > 20 * min(votes.values()) or unsure.is_empty():
        return likely
    # Where commas part the fields, a point is a decimal point.
    if table.separator != ";" and not votes[","] and not unsure.str.contains(",").any():
        return "."
    if table.separator == "," and not votes[","] and sure.str.contains(r"^\d{3}$").any():
        return "."
    raise InputError(
        f"{table.name}: {unsure[0]} could have decimals or thousands; give --decimal point or --decimal comma"
    )


def _proves(mark: str, other: str) -> str:
    """A pattern for numbers in which `mark` is the decimal mark, or `other` is repeated and so is not."""
    return rf"^[^{mark}]*[{mark}]\d*$|^[^{mark}]*[{other}]\d{{3}}[{other}]\d{{3}}$"


def as_numbers(key: str, dtype: pl.DataType, mark: str) -> pl.Expr:
    """A column as floats: null where a cell is empty, NaN where it holds something else."""
    if dtype.is_numeric() or dtype == pl.Null:
        return pl.col(key).cast(pl.Float64)
    text = pl.col(key).cast(pl.String)
    return text.map_batches(lambda cells: parse_numbers(cells, mark), return_dtype=pl.Float64, is_elementwise=True)


def parse_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Read a column of text.

    >>> parse_numbers(pl.Series(["1.234,5", "0,25 kWh", "−3", "n/a", "oops"]), ",").to_list()
    [1234.5, 0.25, -3.0, None, nan]
    """
    # Any point that is not the decimal mark makes the quick cast fail.
    quick = cells if mark == "." else cells.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
    numbers = quick.cast(pl.Float64, strict=False)
    if numbers.null_count() == cells.null_count():
        return numbers
    failed = (numbers.is_null() & cells.is_not_null()).arg_true()
    return numbers.scatter(failed, _parse_dressed(cells.gather(failed), mark))


def _parse_dressed(cells: pl.Series, mark: str) -> pl.Series:
    other = "," if mark == "." else "."
    text, word = pl.col("text"), pl.col("cell").str.to_lowercase().str.replace_all(r"[\W_]+", " ").str.strip_chars()
    grouped = text.str.contains(rf"^-?[1-9]\d{{0,2}}([{other}]\d{{2,3}})*[{other}]\d{{3}}([{mark}]\d*)?$")
    digits = pl.when(grouped).then(text.str.replace_all(other, "", literal=True)).otherwise(text)
    number = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_null(float("nan"))
    empty = word.is_in(["", *terms("cells", "empty")])
    return pl.DataFrame({"cell": cells, "text": _bare(cells)}).select(pl.when(~empty).then(number)).to_series()


def _bare(cells: pl.Series) -> pl.Series:
    """Digits, marks and a leading minus, without units, spaces or an accountant's brackets."""
    text = cleaned(cells).str.normalize("NFKC").str.replace_all(r"(?i)[\s'\u2019]|([kmg]?wh?|°[cf]?)$|^\+", "")
    return text.str.replace("^[−–]", "-").str.replace(r"^\((.+)\)$|^([^-]+)-$", "-$1$2")
