"""Tables of forecasts as CSV, JSON or JSON Lines, a part at a time."""

import polars as pl

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first. `read` takes it off again.
_FORMULA = r"^('*[=+\-@\t\r])"


class TextTable:
    """`kind` is a file's extension. The first column holds ids."""

    def __init__(self, kind: str, timezone: str | None) -> None:
        self._kind, self._timezone, self._begun = kind, timezone, False

    def encode(self, table: pl.DataFrame) -> bytes:
        stamps = [iso_stamps(table[name], self._timezone) for name in ("issued", "time")]
        # The model works in single precision, so further digits would be noise.
        table = table.with_columns(stamps).cast({pl.Float64: pl.Float32})
        if self._kind == ".csv":
            text = table.with_columns(pl.first().str.replace(_FORMULA, "'$1")).write_csv(include_header=not self._begun)
        elif self._kind == ".json":
            text = ("," if self._begun else "[") + table.write_json()[1:-1] if len(table) else ""
        else:
            text = table.write_ndjson()
        self._begun |= bool(text)
        return text.encode()

    def end(self) -> bytes:
        return b"" if self._kind != ".json" else b"]\n" if self._begun else b"[]\n"


def iso_stamps(stamps: pl.Series, timezone: str | None) -> pl.Series:
    """Local time with its offset, or as written when there is no zone. Each distinct stamp is formatted once."""
    distinct = stamps.unique().sort()
    if stamps.dtype == pl.Datetime("us"):
        text = distinct.dt.strftime("%Y-%m-%dT%H:%M:%S")
    else:
        text = distinct.dt.convert_time_zone(timezone or "UTC").dt.strftime("%Y-%m-%dT%H:%M:%S%:z")
    return text.gather(distinct.search_sorted(stamps))
