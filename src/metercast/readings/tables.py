"""Delimited text, workbooks and Parquet to one kind of table, whose cells are not yet interpreted."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from metercast.errors import InputError
from metercast.readings.cells import clean, cleaned, is_date
from metercast.readings.frames import as_ids
from metercast.readings.header import HEAD_ROWS, Header, Row, find_header
from metercast.readings.sources import NoReadingsError, Source

_SEPARATORS = "\t;|,"
_SAMPLE_CELLS = 100_000
_HEAD_BYTES = 1 << 22
_RAGGED = {"line": pl.UInt32, "fields": pl.UInt32, "cut": pl.Boolean}


@dataclass(frozen=True)
class Table:
    """Cells in columns named "0", "1", ..., beside the `line` that each row is on."""

    name: str
    names: Row
    cells: pl.LazyFrame
    sample: pl.DataFrame  # the first rows, then rows from all through the table
    titles: list[Row] = field(default_factory=list)
    separator: str | None = None
    # Rows with more fields than the header or fewer than the rest. `cut` marks a last row that stops midway.
    ragged: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_RAGGED))
    messages: bool = False

    def ids(self, cells: pl.Series) -> pl.Series:
        """Ids as their owner means them: one spelling of accents and spaces, and no guard against formulas."""
        ids = cleaned(as_ids(cells)).str.normalize("NFC").str.replace_all("\u00a0", " ")
        return ids.str.replace(r"^'('*[=+\-@\t\r])", "$1") if self.separator else ids


def frame_table(name: str, frame: pl.DataFrame | pl.LazyFrame, lines: pl.Series | None = None) -> Table:
    """A table whose columns already have names and types. Its lines are row numbers unless given."""
    names = frame.collect_schema().names()
    cells = frame.lazy().select(pl.nth(at).alias(str(at)) for at in range(len(names))).with_row_index("line", 1)
    sample = _sample(cells, cells.select(pl.len()).collect().item())
    return Table(name, names, cells if lines is None else cells.with_columns(line=lines), sample)


def parquet_table(source: Source) -> Table:
    try:
        return frame_table(source.name, pl.scan_parquet(io.BytesIO(source.data)))
    except (pl.exceptions.PolarsError, OSError):
        raise InputError(f"{source.name}: the Parquet file is damaged or cut short; export it again") from None


def workbook_tables(source: Source, sheet: str | None) -> Iterator[Table]:
    """A table for each visible sheet that holds one, or for the named sheet."""
    import fastexcel

    try:
        book = fastexcel.read_excel(source.data)
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{source.name}: no sheet is named {sheet!r}; give one of {', '.join(book.sheet_names)}")
        for name in book.sheet_names if sheet is None else [sheet]:
            loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if not loaded.width or (sheet is None and loaded.visible != "visible"):
                continue
            grid = loaded.to_polars()
            if header := find_header([[cell or "" for cell in row] for row in grid.head(HEAD_ROWS).rows()]):
                cells = frame_table(name, grid).cells.slice(header.body)
                yield Table(f"{source.name}/{name}", header.names, cells, _sample(cells, grid.height), header.titles)
    except fastexcel.FastExcelError:
        raise NoReadingsError(f"{source.name}: the workbook is damaged or has a password; save it again") from None


def text_table(source: Source) -> Table:
    """A table from UTF-8 text with any of the usual separators."""
    head = source.data[:_HEAD_BYTES].decode(errors="ignore").split("\n")[:HEAD_ROWS]
    found = {mark: find_header(_split(head, mark)) for mark in _SEPARATORS if any(mark in line for line in head)}
    headers = {mark: header for mark, header in found.items() if header}
    if not headers:
        cause = "no columns were found" if source.data.strip() else "the file is empty"
        raise NoReadingsError(f"{source.name}: {cause}; give a table with a header, such as meter,time,value")
    separator = max(headers, key=lambda mark: headers[mark].score)
    header = headers[separator]
    body = [row for row in _split(head, separator)[header.body :] if any(row)]
    usual = Counter(map(len, body)).most_common(1)[0][0] if body else len(header.names)
    return _delimited(source, separator, header, usual)


def _split(lines: list[str], separator: str) -> list[Row]:
    try:
        return [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    except csv.Error:
        return []


def _delimited(source: Source, separator: str, header: Header, usual: int) -> Table:
    data, width = source.data, len(header.names)
    if b'"' in data and _has_loose_quotes(data, separator, header.body):
        data = _requoted(source, separator, header.body)
    cells = pl.scan_csv(
        data,
        has_header=False,
        separator=separator,
        skip_lines=header.body,
        schema={str(at): pl.String for at in range(width)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    ).with_row_index("line", header.body + 1)
    ragged = _ragged(data, separator, header, usual)
    return Table(source.name, header.names, cells, _sample(cells, data.count(b"\n")), header.titles, separator, ragged)


def _sample(cells: pl.LazyFrame, rows: int) -> pl.DataFrame:
    size = max(_SAMPLE_CELLS // len(cells.collect_schema()), HEAD_ROWS * 2)
    # The stride is odd so that it does not keep landing on the same meter or channel.
    line, stride = pl.col("line"), rows // size | 1
    # Text is copied, or each cell would keep alive the whole block that it was parsed in.
    sample = cells.filter((line <= size) | (line % stride == 0)).with_columns(pl.col(pl.String) + "")
    return sample.collect(engine="streaming")


def _lines(data: bytes, skip: int) -> pl.LazyFrame:
    return pl.scan_lines(data, name="text").with_row_index("line", 1).filter(pl.col("line") > skip)


def _has_loose_quotes(data: bytes, separator: str, skip: int) -> bool:
    """Whether any line is not strict CSV on its own: a stray quote, a space before one, a cell of several lines."""
    cell = f'(?:=?"(?:[^"]|"")*"|[^"{separator}]*)'
    loose = ~pl.col("text").str.contains(f"^{cell}(?:[{separator}]{cell})*$")
    return not _lines(data, skip).filter(loose).head(1).collect(engine="streaming").is_empty()


def _requoted(source: Source, separator: str, skip: int) -> bytes:
    """The same rows on the same lines as strict CSV, by way of the slower but more lenient standard parser."""
    lines = io.StringIO(source.data.decode())
    strict = io.StringIO()
    strict.writelines(lines.readline() for _ in range(skip))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    writer = csv.writer(strict, delimiter=separator, lineterminator="\n")
    done = 0
    try:
        for row in reader:
            spanned = "".join(row).split("\n")
            if spanned[1:] and (
                not spanned[-1] or any(separator in text and re.search(r"\d", text) for text in spanned[1:])
            ):
                raise csv.Error
            writer.writerow(cell.replace("\n", " ") for cell in row)
            strict.write("\n" * (reader.line_num - done - 1))
            done = reader.line_num
    except csv.Error:
        raise InputError(
            f"{source.name}, line {skip + done + 1}: a quote is never closed; close or remove it"
        ) from None
    return strict.getvalue().encode()


def _ragged(data: bytes, separator: str, header: Header, usual: int) -> pl.DataFrame:
    width = len(header.names)
    text = pl.col("text").str.replace_all('"[^"]*"', "q") if b'"' in data else pl.col("text")
    fields = text.str.count_matches(separator, literal=True) + 1
    filled = text.str.strip_chars_end(f"{separator} ").str.count_matches(separator, literal=True) + 1
    uneven = _lines(data, header.body).filter(fields != min(usual, width))
    rows = uneven.filter((filled > width) | (fields < min(usual, width)))
    ragged = rows.select("line", fields=fields, cut=False).collect(engine="streaming")
    if not data.endswith(b"\n") and (cut := _cut_fields(data, separator)) and data.count(b"\n") > header.body:
        last = pl.DataFrame([(data.count(b"\n") + 1, cut, True)], schema=_RAGGED, orient="row")
        ragged = pl.concat([ragged.filter(pl.col("line") != last["line"][0]), last])
    return ragged


def _cut_fields(data: bytes, separator: str) -> int | None:
    """The number of fields on the last line, if it looks like the start of a row such as the one before it."""
    lines = data[-(1 << 20) :].decode(errors="ignore").split("\n")[-2:]
    rows = _split(lines, separator)
    if len(rows) < 2 or not all(rows):
        return None
    before, last = ([re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", cell)) for cell in row] for row in rows)
    if len(last) < len(before):
        alike = before[0] == last[0] if last[1:] else before[0].startswith(last[0])
        return len(last) if alike else None
    in_stamp = is_date(clean(rows[0][-1])) and before[-1] != last[-1] and before[-1].startswith(last[-1])
    return len(last) if in_stamp or lines[1].count('"') % 2 else None
