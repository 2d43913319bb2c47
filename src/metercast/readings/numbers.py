"""Numbers as each country writes them."""

import polars as pl

from metercast.errors import InputError
from metercast.readings.cells import cleaned, distinct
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


def with_numbers(cells: pl.LazyFrame, keys: list[str], mark: str, *others: pl.Expr) -> pl.DataFrame:
    """The other columns, then the keyed ones as floats: null for an empty cell, NaN for one that is no number."""
    schema = cells.collect_schema()
    text = {key for key in keys if not schema[key].is_numeric()}
    quick = (_quick(pl.col(key), mark) if key in text else pl.col(key).cast(pl.Float64) for key in keys)
    frame = cells.select(*others, *quick).collect(engine="streaming")
    # Text takes far more memory than numbers, so only the cells that need a closer look are fetched as text.
    failed = [key for key in keys if key in text and frame[key].is_nan().any()]
    if not failed:
        return frame
    odd = (pl.when(_quick(pl.col(key), mark).is_nan()).then(pl.col(key).cast(pl.String)) for key in failed)
    found = cells.select(odd).with_row_index("row").filter(pl.any_horizontal(pl.col(failed).is_not_null()))
    again = found.unpivot(index="row").drop_nulls().collect(engine="streaming")
    written, places = distinct(again["value"])
    parsed = again.with_columns(value=_parse_dressed(written, mark).gather(places))
    columns = parsed.partition_by("variable", as_dict=True).items()
    return frame.with_columns(frame[key].scatter(rows["row"], rows["value"]) for (key,), rows in columns)


def parse_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Read one column of text.

    >>> parse_numbers(pl.Series(["1.234,5", "0,25 kWh", "−3", "n/a", "oops"]), ",").to_list()
    [1234.5, 0.25, -3.0, None, nan]
    """
    return with_numbers(cells.to_frame("cells").lazy(), ["cells"], mark).to_series()


def _quick(cells: pl.Expr, mark: str) -> pl.Expr:
    """Plain numbers as floats, and any other text as NaN."""
    text = cells.cast(pl.String)
    if mark == ",":
        text = text.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
    number = text.cast(pl.Float64, strict=False)
    return pl.when(cells.is_not_null()).then(number.fill_null(float("nan")))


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
