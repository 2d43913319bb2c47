"""Containers, dialects and broken files."""

import gzip
import io
import sys
import zipfile
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from metercast import InputError
from metercast.readings import examine, read, sources

START = datetime(2024, 1, 15)
CLEAN = pl.DataFrame(
    [
        (meter, START + timedelta(hours=hour), (hour * 7 % 11 + at) / 8)
        for at, meter in enumerate(["007", "Müller"])
        for hour in range(30)
    ],
    schema=["meter", "time", "value"],
    orient="row",
)
TEXT = CLEAN.write_csv(datetime_format="%Y-%m-%d %H:%M")
LINES = TEXT.splitlines()


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def saved(write_to):
    buffer = io.BytesIO()
    write_to(buffer)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return buffer.getvalue()


SAVED = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "no final newline": TEXT.rstrip(),
    "blank rows": TEXT.replace("\n", "\n\n", 4) + ",,\n \n",
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.replace(",", "\t").encode("utf-16"),
    "cp1252": TEXT.encode("cp1252"),
    "decomposed accents": TEXT.replace("ü", "u\u0308"),
    "decimal comma": TEXT.replace(",", ";").replace(".", ","),
    "separator hint": "sep=|\n" + TEXT.replace(",", "|"),
    "quoted": CLEAN.write_csv(quote_style="always"),
    "spaces before quotes": CLEAN.write_csv(quote_style="always").replace('","', '", "'),
    "note of two lines": [
        f"{LINES[0]},note",
        f'{LINES[1]},"first\nsecond"',
        *(f'{line},a 6" pipe' for line in LINES[2:]),
    ],
    "title": f'"Export, made 2024-02-01"\nPeriod:,2024-01-15,2024-01-16\n\n{TEXT}',
    "shuffled": CLEAN.sample(fraction=1, shuffle=True, seed=0).write_csv(),
    "gzip": gzip.compress(TEXT.encode()),
    "zip": zipped(
        **{
            "a.csv": "\n".join(LINES[:40]) + "\n",
            "b.csv": "\n".join(LINES[:1] + LINES[20:]),
            "readme.txt": "Hello, customer",
            "__MACOSX/._a.csv": b"\0\5",
        }
    ),
    "parquet": saved(
        CLEAN.with_columns(pl.col("meter").cast(pl.Categorical), pl.col("time").dt.cast_time_unit("ns")).write_parquet
    ),
    "json lines": CLEAN.write_ndjson(),
    "json": CLEAN.write_json(),
    "workbook": workbook(About=[["Made by", "the portal"]], Data=[["Title"], [], CLEAN.columns, *CLEAN.rows()]),
    "workbook with split stamps": workbook(
        Data=[["meter", "date", "time", "kWh"], *((m, t.date(), t.time(), v) for m, t, v in CLEAN.rows())]
    ),
    "zipped workbook": zipped(book=workbook(Data=[CLEAN.columns, *CLEAN.rows()])),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(write, name):
    assert_frame_equal(read(write(SAVED[name])), CLEAN)


def test_standard_input_and_folders(write, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(TEXT.encode()))))
    assert_frame_equal(read("-"), CLEAN)
    write(LINES[:31], "exports/a.csv")
    write(b"%PDF-1.4 \x81\x8d", "exports/bill.pdf")
    assert_frame_equal(read(write(LINES[:1] + LINES[31:], "exports/b[1].csv").parent), CLEAN)


def test_a_named_sheet_and_a_named_encoding(write):
    path = write(workbook(A=[CLEAN.columns, *CLEAN.rows()[:30]], B=[CLEAN.columns, *CLEAN.rows()[30:]]))
    assert_frame_equal(read(path, sheet="B"), CLEAN[30:])
    with pytest.raises(InputError, match="give one of A, B"):
        read(path, sheet="C")
    assert (
        read(write(TEXT.replace("Müller", "Łódź"), encoding="cp1250"), encoding="windows-1250")["meter"][-1] == "Łódź"
    )


@pytest.mark.parametrize(
    "meter", ["Beë Dölô-Neçsöbé", "稽夹临胯", "👩‍💻 ✅", "=1+1", "NA", "null", "1e5", "20240115", 'a "b", c']
)
def test_any_id_survives(write, meter):
    table = CLEAN[:30].with_columns(meter=pl.lit(meter))
    assert_frame_equal(read(write(table.write_csv())), table)


def test_a_no_break_space_does_not_split_a_meter(write):
    assert read(write(TEXT.replace("007", "a\u00a0b", 1).replace("007", "a b")))["meter"].n_unique() == 2


def test_a_guard_against_formulas_is_taken_off_ids(write):
    assert read(write(TEXT.replace("007", "'=A1")))["meter"][0] == "=A1"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("007,1970-01-01 00:00,1", "a stray time stamp, years from the others"),
        ("other,2099-01-01 00:00,1", "a stray time stamp, years from the others"),
        ("007,9999-12-31 23:00,1", "a stray time stamp, years from the others"),
        ("007,2024-02-30 00:00,1", "no readable time stamp"),
        ("007,soon,1", "no readable time stamp"),
        ("007,2024-01-20 00:00,NaN", "not a finite number"),
        ("007,2024-01-20 00:00,-inf", "not a finite number"),
        ("007,2024-01-20 00:00,#VALUE!", "not a finite number"),
        ("007,2024-01-20 00:00,", "no value"),
        ("007,2024-01-20 00:00", "fewer fields than the 3 of the header"),
        (",2024-01-20 00:00,1", "no meter id"),
        ("007,2024-01-15 05:17,1", "off the grid of its meter's other stamps"),
        (LINES[20], "an exact duplicate"),
        ("007,2024-01-15 20:00,99", "replaced by a later row for the same time"),
    ],
)
@pytest.mark.parametrize("line", [2, 10])
def test_a_bad_row_is_set_aside_with_its_line(write, caplog, row, reason, line):
    understood = examine(write([*LINES[: line - 1], row, *LINES[line - 1 :]]))
    assert_frame_equal(understood.readings, CLEAN)
    assert [(aside.reason, aside.lines.to_list()) for aside in understood.set_aside] == [(reason, [line])]
    assert (f"line {line}: 1 set aside ({reason})" in caplog.text) == (reason != "no value")


def test_a_gap_of_months_is_no_stray(write):
    assert read(write([*LINES, "007,2024-11-01 00:00,1"])).height == CLEAN.height + 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("just some words\n", "no columns were found"),
        (LINES[:1], "no rows below the header"),
        ("meter,value\na,1\nb,2\n", "no column of dates"),
        ("meter,time\na,2024-01-15 00:00\n", "no column of electricity readings"),
        ("time,Gas (m3)\n2024-01-15 00:00,1\n2024-01-15 01:00,2\n", "no column of electricity readings"),
        ("meter,time,value\na,2024-01-15 00:00,\n", "line 2: .*no value"),
        ("meter,time,value\na,2024-01-15 00:00,1\n", "--interval"),
        ("time,kWh\n2024-01-01,300\n2024-02-01,310\n2024-03-01,290\n", "about 30d apart"),
        ([*LINES[:7], "007,2024-01-20 00:00,0,5", *LINES[7:]], "line 8: more fields than the 3 of the header"),
        (["time,a,b", *(f"2024-01-15 0{hour}:00,1{',2' * (hour != 3)}" for hour in range(9))], "line 5: fewer fields"),
        ([*LINES[:7], '"007,2024-01-20 00:00,5', *LINES[7:]], "line 8: a quote is never closed"),
        (TEXT[:-14], "line 61: the file stops in the middle of a row"),
        (CLEAN.select("meter", "value", "time").write_csv()[:-18], "line 61: the file stops in the middle"),
        (CLEAN.write_ndjson()[:-9], "line 60: not a whole JSON object"),
        (CLEAN.write_json()[:-9], "line 1: the JSON is broken"),
        (SAVED["gzip"][:-20], "damaged or cut short"),
        (SAVED["zip"][:-40], "damaged or cut short"),
        (SAVED["parquet"][:-40], "damaged or cut short"),
        (TEXT.replace("007", "5.41449E+17"), "a spreadsheet has rounded the meter id"),
        (["time,kWh", *(f"2024-01-15 0{at // 2}:00,{at * 7 % 5}.5" for at in range(20))], "--meter-column"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_broken_file_is_refused_with_its_name_and_the_cause(write, content, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}") as refusal:
        read(write(content))
    assert "\n" not in str(refusal.value)


def test_rows_that_do_not_fit_can_be_skipped(write):
    understood = examine(
        write(TEXT.replace("\n", "\n007,2024-01-20 00:00,0,5\n", 1) + "Müller,2024-0"), skip_bad_rows=True
    )
    assert_frame_equal(understood.readings, CLEAN)
    assert [aside.lines.to_list() for aside in understood.set_aside] == [[2], [63]]


@pytest.mark.parametrize(
    "pack", [gzip.compress, lambda data: zipped(a=data), lambda data: zipped(a=gzip.compress(data))]
)
def test_an_archive_past_the_limit_is_refused(write, monkeypatch, pack):
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(InputError, match="unpacks to more than 1 MiB"):
        read(write(pack(b"0" * (2 << 20))))


def test_archives_nest_only_so_deep(write):
    with pytest.raises(InputError, match="nested more than 3 deep"):
        read(write(zipped(a=zipped(a=zipped(a=zipped(a=TEXT))))))


@pytest.mark.parametrize(
    "options",
    [
        {"timezone": "London"},
        {"unit": "joules"},
        {"interval": "7m"},
        {"channel": "gas"},
        {"encoding": "hex"},
        {"time_column": "when"},
    ],
)
def test_a_bad_option_is_refused(write, options):
    with pytest.raises(InputError, match=next(iter(options.values()))):
        read(write(TEXT), **options)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: no such file"):
        read(tmp_path / "absent.csv")


@pytest.mark.parametrize("name", ["crlf", "quoted", "decimal comma", "json lines", "zip", "workbook", "parquet"])
def test_a_damaged_file_is_read_or_refused_but_never_crashes(write, name):
    random, refused = np.random.default_rng(0), 0
    whole = SAVED[name].encode() if isinstance(SAVED[name], str) else SAVED[name]
    for attempt in range(12):
        data = bytearray(whole[: random.integers(1, len(whole))] if attempt % 2 else whole)
        for at in random.integers(0, len(data), 3):
            data[at] = random.choice(list(b'",;\n 9:-x\xff'))
        try:
            assert read(write(bytes(data)))["value"].is_finite().all()
        except InputError:
            refused += 1
    assert refused
