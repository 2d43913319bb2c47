"""The same two days of one meter, as many utilities would write them."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from metercast import InputError
from metercast.readings import examine, read

STEP = timedelta(minutes=30)
STARTS = [datetime(2024, 1, 15) + slot * STEP for slot in range(96)]
KWH = np.random.default_rng(0).integers(1, 1500, 96) / 1000
EXPORT = np.random.default_rng(1).integers(0, 600, 96) / 1000


def comma(value):
    return f"{value:.3f}".replace(".", ",")


def lines(header, row):
    """`row` takes the start, the end, the import and the export, and gives one line or several."""
    return [header, *(row(start, start + STEP, kwh, out) for start, kwh, out in zip(STARTS, KWH, EXPORT, strict=True))]


def by_day(header, row):
    return [header, *(row(STARTS[first], KWH[first : first + 48]) for first in (0, 48))]


def joined(values, separator=","):
    return separator.join(map(str, values))


def clock24(end):
    return f"{end:%H:%M}".replace("00:00", "24:00")


IMPORT_ONLY = {
    "plain": lines("meter,time,value", lambda s, e, v, x: f"m,{s.isoformat()},{v}"),
    "plain with extras": lines("temperature,value,pv,time,meter", lambda s, e, v, x: f"3.5,{v},{x},{s},m"),
    "no header": lines("", lambda s, e, v, x: f"{s},{v}")[1:],
    "unknown words": lines("kedy,kolko", lambda s, e, v, x: f"{s},{v}"),
    "row numbers": lines(",id,timestamp,load", lambda s, e, v, x: f"{STARTS.index(s)},{STARTS.index(s) + 9},{s},{v}"),
    "nixtla": lines("unique_id,ds,y", lambda s, e, v, x: f"7,{s},{v}"),
    "german power": lines(
        "Datum von;Datum bis;Leistung in kW", lambda s, e, v, x: f"{s:%d.%m.%Y %H:%M};{e:%d.%m.%Y %H:%M};{comma(2 * v)}"
    ),
    "energy beside power": lines(
        "Datum;kWh;kW;Status", lambda s, e, v, x: f"{s:%d.%m.%y %H:%M};{comma(v)};{comma(2 * v)};VALID"
    ),
    "energy beside register": lines(
        "Start;Ende;Zählerstand (kWh) - Verbrauch;Vorschub (kWh) - Verbrauch",
        lambda s, e, v, x: (
            f" {s:%d.%m.%Y %H:%M:%S}; {e:%d.%m.%Y %H:%M:%S};{comma(500 + KWH[: STARTS.index(s) + 1].sum())};{comma(v)}"
        ),
    ),
    "split both ends": lines(
        "Startdatum;Startuhrzeit;Enddatum;Enduhrzeit;Verbrauch (in kWh)",
        lambda s, e, v, x: f"{s:%d.%m.%Y;%H:%M};{e:%d.%m.%Y;%H:%M};{comma(v)}",
    ),
    "unit column": lines(
        "Anlagennummer;Tarif;Verbrauchszeitraum Beginn;Verbrauch;Einheit;Messwert: VAL...gemessen",
        lambda s, e, v, x: f"4711;1.8.0;{s:%d.%m.%Y %H:%M};{round(v * 1000)};WH;VAL",
    ),
    "unit row": lines("Zeit;Verbrauch\n;Wh", lambda s, e, v, x: f"{s:%d.%m.%Y %H:%M};{round(v * 1000)}"),
    "unit in title": lines(
        "Export\nUnit:,Wh\nFrom,15/01/2024\n\nTime,Value", lambda s, e, v, x: f"{s},{round(v * 1000)}"
    ),
    "unit in cells": lines("time,usage", lambda s, e, v, x: f"{s},{round(v * 1000)} Wh"),
    "thousands": lines("time,usage (Wh)", lambda s, e, v, x: f'{s},"{round(v * 1000):,}"'),
    "megawatt hours": lines("timestamp\tMWh", lambda s, e, v, x: f"{s}\t{v / 1000:.6f}"),
    "end by name": lines(
        "MPRN,Read Value,Read Type,Read Date and End Time",
        lambda s, e, v, x: f"1,{2 * v},Active Import Interval (kW),{e:%d-%m-%Y %H:%M}",
    ),
    "end by span": lines("Timestamp,kWh", lambda s, e, v, x: f"{e},{v}"),
    "hour 24": lines("fecha;hora;consumo_kWh", lambda s, e, v, x: f"{s:%Y/%m/%d};{clock24(e)};{comma(v)}"),
    "hour 24 in one cell": lines("stamp,kWh", lambda s, e, v, x: f"{s:%Y-%m-%d} {clock24(e)},{v}"),
    "midnight closes the day": lines(
        "Data;Hora;Consumo registado, Ativa (kW)", lambda s, e, v, x: f"{s:%Y/%m/%d};{e:%H:%M};{comma(2 * v)}"
    ),
    "am and pm": lines(
        "Meter Number,0123\nReading Start,1/15/2024\n\nMeter Number,Date,Start Time,Duration,Consumption",
        lambda s, e, v, x: f'"0123","{s:%m/%d/%Y}","{s:%I:%M %p}","30","{v}"',
    ),
    "range": lines(
        "Energy consumption time period,Usage(Real energy in kilowatt-hours),Reading quality",
        lambda s, e, v, x: f'"{s}\u00a0to\u00a0{e}","{v}",""',
    ),
    "range of clocks": lines(
        "Data;Ora;Prelievo (kWh)", lambda s, e, v, x: f"{s:%d/%m/%Y};{s:%H:%M}-{e:%H:%M};{comma(v)}"
    ),
    "range in one cell": lines("Periode;Verbruik (kWh)", lambda s, e, v, x: f"{s:%d-%m-%Y %H:%M}-{e:%H:%M};{comma(v)}"),
    "settlement periods": lines(
        "MPAN,Settlement Date,Settlement Period,kWh",
        lambda s, e, v, x: f"1200012345678,{s:%d-%b-%y},{STARTS.index(s) % 48 + 1},{v}",
    ),
    "pieces": lines(
        "Year,Month,Day,Hour,Minute,Load", lambda s, e, v, x: f"{s.year},{s.month},{s.day},{s.hour},{s.minute},{v}"
    ),
    "compact": lines("date,time,kwh", lambda s, e, v, x: f"{s:%Y%m%d},{s:%H%M},{v}"),
    "french month": lines(
        "Date;Consommation (kWh);Coût (€)", lambda s, e, v, x: f"{s.day} janv. 2024 {s:%Hh%M};{comma(v)};0,12"
    ),
    "finnish": lines(
        "Käyttöpaikan numero;Resoluutio;Yksikkötyyppi;Alkuaika;Määrä;Laatu",
        lambda s, e, v, x: f"643000000000000001;PT30M;kWh;{s.day}.{s.month}.{s.year} {s:%H.%M};{comma(v)};OK",
    ),
    "danish": lines(
        "Målepunkt id;Fra dato;Til dato;Mængde;Måleenhed;Kvalitet",
        lambda s, e, v, x: f"571313100000000001;{s:%d-%m-%Y %H:%M:%S};{e:%d-%m-%Y %H:%M:%S};{comma(v)};KWH;Målt",
    ),
    "serial days": lines("time,kWh", lambda s, e, v, x: f"{(s - datetime(1899, 12, 30)) / timedelta(days=1):.5f},{v}"),
    "a second late": lines("time,kWh", lambda s, e, v, x: f"{s + timedelta(seconds=int(v * 1000) % 5 - 2)},{v}"),
    "a minute adrift": lines("time,kWh", lambda s, e, v, x: f"{s + timedelta(seconds=int(v * 1000) % 200 - 100)},{v}"),
    "date once a day": lines(
        "Date,Time,kWh", lambda s, e, v, x: f"{'' if s.hour or s.minute else s.date()},{s:%H:%M},{v}"
    ),
    "tariff columns": lines(
        "time,Peak kWh,Off-peak kWh,Total kWh",
        lambda s, e, v, x: f"{s},{v if s.hour > 7 else ''},{'' if s.hour > 7 else v},{v}",
    ),
    "phases": lines(
        "time,L1 (kWh),L2 (kWh),L3 (kWh),Voltage L1,kvarh", lambda s, e, v, x: f"{s},{v / 2},{v / 4},{v / 4},230,0.1"
    ),
    "controlled load": lines(
        "time,General supply kWh,Controlled load kWh", lambda s, e, v, x: f"{s},{0.75 * v},{0.25 * v}"
    ),
    "gas rows": lines(
        "TYPE,DATE,START TIME,USAGE,UNITS",
        lambda s, e, v, x: f"Electric usage,{s:%Y-%m-%d,%H:%M},{v},kWh\nNatural gas usage,{s:%Y-%m-%d,%H:%M},1,therms",
    ),
    "total rows": lines(
        "time,register,kWh", lambda s, e, v, x: f"{s},1.8.0,{v}\n{s},1.8.1,{v / 2}\n{s},1.8.2,{v / 2}\n{s},3.8.0,7"
    ),
    "daily totals between": lines(
        "BeginDate,EndDate,kWh",
        lambda s, e, v, x: f"{s},{e},{v}" + ("" if s.hour or s.minute else f"\n{s},{s + 48 * STEP},30"),
    ),
    "dates as headings": lines(
        "Date et heure;Puissance (W)",
        lambda s, e, v, x: ("" if s.hour or s.minute else f"{s:%d/%m/%Y};\n") + f"{e:%H:%M:%S};{round(2000 * v)}",
    ),
    "a second stamp": lines(
        "DATE,REVISION,START,KWH", lambda s, e, v, x: f"{s:%m/%d/%Y},{s:%m/%d/%Y} 07:12:01,{s:%H:%M},{v}"
    ),
    "another column's flag": lines(
        "Zeit;Verbrauch (kWh);Status;Eigendeckung (kWh);Status", lambda s, e, v, x: f"{s};{comma(v)};L1;0;fehlt"
    ),
    "a rating in the title": lines("Solar system 5 kW\ntime,usage", lambda s, e, v, x: f"{s},{v}"),
    "a solar customer": lines("meter,time,usage,customer type", lambda s, e, v, x: f"m,{s},{v},solar"),
    "broken first rows": lines("meter,time,value" + "\nm,soon,1" * 5, lambda s, e, v, x: f"m,{s},{v}"),
    "json with its unit outside": [
        json.dumps({"unit": "Wh", "data": [{"t": str(s), "v": 1000 * v} for s, v in zip(STARTS, KWH, strict=True)]})
    ],
    "day without a header": by_day("", lambda d, v: f"1200012345678,{d:%d/%m/%Y},{joined(v)}"),
    "N for normal": lines("time,kWh,Flag", lambda s, e, v, x: f"{s},{v},N"),
    "footer": [*lines("Time,kWh", lambda s, e, v, x: f"{s},{v}"), "", "Total,71.2", "Printed by the portal"],
    "header repeated": lines(
        "Time,kWh", lambda s, e, v, x: f"{s},{v}" + ("\n\nData for next day\nTime,kWh" if e.day != s.day else "")
    ),
    "json lines": lines("", lambda s, e, v, x: json.dumps({"meter": "m", "time": s.isoformat(), "value": v})),
    "json document": [
        json.dumps(
            {
                "count": 96,
                "results": [
                    {"consumption": v, "interval_start": s.isoformat()} for s, v in zip(STARTS, KWH, strict=True)
                ],
            },
            indent=1,
        )
    ],
    "day of starts": by_day(
        "Date," + joined(f"{s:%H:%M}" for s in STARTS[:48]) + ",Total",
        lambda d, v: f"{d:%d/%m/%Y},{joined(v)},{v.sum()}",
    ),
    "day of ends": by_day(
        "Site,Date," + joined(f"{s + STEP:%I:%M %p}" for s in STARTS[:48]), lambda d, v: f"A,{d:%d %b %Y},{joined(v)}"
    ),
    "day of ranges": by_day(
        "Giorno;" + joined((f"{s:%H:%M}-{s + STEP:%H:%M}" for s in STARTS[:48]), ";"),
        lambda d, v: f"{d:%d/%m/%Y};{joined(map(comma, v), ';')};",
    ),
    "day of numbers": by_day(
        "MPAN,Date," + joined(f"HH{n:02}" for n in range(1, 51)), lambda d, v: f"1200012345678,{d:%Y%m%d},{joined(v)},,"
    ),
    "day with flags": by_day(
        "Date," + joined(f"kWh_{n},Type_{n}" for n in range(1, 49)), lambda d, v: f"{d:%Y-%m-%d},{joined(v, ',A,')},A"
    ),
}

TWO_WAY = {
    "columns": lines("Date,Start Time,Delivered,Received", lambda s, e, v, x: f"{s:%m/%d/%Y,%I:%M%p},{v},{x}"),
    "with net": lines("time,Consumption,Generation,Net", lambda s, e, v, x: f"{s},{v},{x},{v - x}"),
    "negative export": lines("time,Import (kWh),Export (kWh)", lambda s, e, v, x: f"{s},{v},{-x}"),
    "grid and house": lines(
        "Zeit;Erzeugung (kWh);Verbrauch (kWh);Netzbezug (kWh);Einspeisung (kWh)",
        lambda s, e, v, x: f"{s};9;7;{comma(v)};{comma(x)}",
    ),
    "spanish": lines(
        "CUPS;Fecha;AE_kWh;AS_KWh;AE_AUTOCONS_kWh;REAL/ESTIMADO",
        lambda s, e, v, x: f"ES0031400000000000TF0F;{s};{comma(v)};{comma(x)};0,1;R",
    ),
    "dutch rows": lines(
        "Van datum;Van tijdstip;EAN;Register;Volume;Eenheid",
        lambda s, e, v, x: "\n".join(
            f"{s:%d-%m-%Y;%H:%M:%S};541400000000000001;{flow} {'Dag' if s.hour > 6 else 'Nacht'};{comma(kwh)};kWh"
            for flow, kwh in [("Afname", v), ("Injectie", x)]
        ),
    ),
    "suffix rows": lines(
        "NMI,Suffix,Start,Value",
        lambda s, e, v, x: (
            f"6001234567,E1,{s},{v / 2}\n6001234567,E2,{s},{v / 2}\n6001234567,B1,{s},{x}\n6001234567,Q1,{s},4"
        ),
    ),
    "signed letters": lines(
        "Datum;Profil +A [kW];Profil -A [kW]", lambda s, e, v, x: f"{s};{comma(2 * v)};{comma(2 * x)}"
    ),
    "a word for either flow": lines(
        "Zeit;Bezug [kWh];Lieferung [kWh]", lambda s, e, v, x: f"{s};{comma(v)};{comma(x)}"
    ),
    "an unknown word": lines(
        "Zeit;Verbrauch [kWh];Einspeisung Dach [kWh]", lambda s, e, v, x: f"{s};{comma(v)};{comma(x)}"
    ),
    "shared words": lines(
        "time,Barn 1 (low tariff),Barn 2 (normal tariff),Barn returned".replace("Barn", "Barn electricity"),
        lambda s, e, v, x: f"{s},{v / 2},{v / 2},{x}",
    ),
    "british codes": lines("MPAN,time,Measurement,Value", lambda s, e, v, x: f"1,{s},AI,{v}\n1,{s},AE,{x}\n1,{s},RI,9"),
    "obis columns": lines("Zeit;1-1:1.29.0 [kWh];1-1:2.29.0 [kWh]", lambda s, e, v, x: f"{s};{comma(v)};{comma(x)}"),
    "two header rows": lines(",Import,,Export,\nTime,kWh,Cost,kWh,Cost", lambda s, e, v, x: f"{s},{v},1,{x},2"),
}


@pytest.mark.parametrize("name", IMPORT_ONLY)
def test_every_spelling_gives_the_same_readings(write, name):
    readings = read(write(IMPORT_ONLY[name]))
    assert readings["time"].to_list() == STARTS
    np.testing.assert_allclose(readings["value"], KWH)


@pytest.mark.parametrize("name", TWO_WAY)
def test_import_and_export_are_netted_or_picked(write, name):
    path = write(TWO_WAY[name])
    for channel, expected in {"net": KWH - EXPORT, "import": KWH, "export": EXPORT}.items():
        readings = read(path, channel=channel)
        assert readings["time"].to_list() == STARTS
        np.testing.assert_allclose(readings["value"], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("header", "meters"),
    [
        ("time,007,008", ["007", "008"]),
        ("timestamp,House 1,House 2", ["House 1", "House 2"]),
        ("timestamp,meter_1,meter_2", ["meter_1", "meter_2"]),
        ("timestamp,load_1,load_2", ["load_1", "load_2"]),
        ("timestamp,Site A,Site B", ["Site A", "Site B"]),
        ("time,Gas station,Town hall", ["Gas station", "Town hall"]),
        ("time,Library,Solar farm", ["Library", "Solar farm"]),
        ("time,Main building,School", ["Main building", "School"]),
        ("time,T1,T2", ["T1", "T2"]),
        ("time,A,B", ["A", "B"]),
        ("time,b0,b1", ["b0", "b1"]),
        ("time,CT,VA", ["CT", "VA"]),
        (",MT_001,MT_002", ["MT_001", "MT_002"]),
        ("Zeit,Halle [kWh],Werk [kWh]", ["Halle", "Werk"]),
        ("time,1200012345678,1200012345679", ["1200012345678", "1200012345679"]),
    ],
)
@pytest.mark.parametrize("whole", [False, True])
def test_wide_tables_have_a_meter_to_a_column(write, header, meters, whole):
    first, second = ((KWH * 20).round(), (EXPORT * 20).round()) if whole else (KWH, EXPORT)
    rows = [f"{start},{a:g},{b:g},{a + b:g},4.5" for start, a, b in zip(STARTS, first, second, strict=True)]
    readings = read(write([f"{header},Total,Temperature", *rows]))
    assert readings["meter"].unique(maintain_order=True).to_list() == meters
    np.testing.assert_allclose(readings["value"], [*first, *second])


def test_a_wide_table_may_give_each_meter_both_flows(write):
    table = lines("time,Barn import,Barn export,Mill import,Mill export", lambda s, e, v, x: f"{s},{v},{x},{x},0")
    readings = read(write(table))
    assert readings["meter"].unique(maintain_order=True).to_list() == ["Barn", "Mill"]
    np.testing.assert_allclose(readings["value"], [*(KWH - EXPORT), *EXPORT])


def test_24_daily_meters_are_not_the_hours_of_a_day(write):
    header = "date," + joined(f"flat {n}" for n in range(1, 25))
    understood = examine(write([header, *(f"2024-01-{day:02},{joined(KWH[day : day + 24])}" for day in range(1, 9))]))
    assert (understood.meters, understood.interval) == (24, timedelta(days=1))


@pytest.mark.parametrize("header", ["meter", "Customer ID", "odberne_misto", "Zählpunktbezeichnung", "site_name", "ID"])
def test_ids_stay_text_under_any_name(write, header):
    readings = read(write(lines(f"{header},time,kWh", lambda s, e, v, x: f"007,{s},{v}\n7,{s},{x}")))
    assert readings["meter"].unique(maintain_order=True).to_list() == ["007", "7"]


def test_an_account_does_not_swallow_its_meters(write):
    table = lines("customer,device,time,kWh", lambda s, e, v, x: f"c1,a,{s},{v}\nc1,b,{s},{x}")
    assert read(write(table))["meter"].n_unique() == 2


def test_a_total_is_left_out_only_for_a_meter_that_has_its_parts(write):
    table = lines(
        "meter,time,register,kWh",
        lambda s, e, v, x: f"a,{s},1.8.0,{v}\nb,{s},1.8.0,{x}\nb,{s},1.8.1,{x}\nb,{s},1.8.2,0",
    )
    np.testing.assert_allclose(read(write(table))["value"], [*KWH, *EXPORT])


def test_what_is_left_out_for_want_of_a_word_is_said(write, caplog):
    read(write(lines("time,Usage kWh,Sauna kWh", lambda s, e, v, x: f"{s},{v},{x}")))
    assert "the column 'Sauna kWh' was left out" in caplog.text


def test_a_units_row_leaves_the_names_of_meters_alone(write):
    readings = read(write(lines("time,barn,mill\n-,-,Wh", lambda s, e, v, x: f"{s},{v},{1000 * x}")))
    assert readings["meter"].unique(maintain_order=True).to_list() == ["barn", "mill"]
    np.testing.assert_allclose(readings["value"], [*KWH, *EXPORT])


def test_rows_of_an_unknown_kind_are_kept_apart(write):
    table = lines("meter,time,channel,kWh", lambda s, e, v, x: f"m,{s},alpha,{v}\nm,{s},beta,{x}")
    assert read(write(table))["meter"].unique(maintain_order=True).to_list() == ["m/alpha", "m/beta"]


def test_a_placeholder_zero_is_a_gap_but_an_estimate_is_kept(look):
    marks = {STARTS[3]: "0,Invalid", STARTS[4]: "0,No data", STARTS[5]: "0.5,Estimated", STARTS[6]: "0,Measured"}
    found = look(lines("time,kWh,Status", lambda s, e, v, x: f"{s},{marks.get(s, f'{v},Measured')}"))
    assert (found.readings, found.missing_intervals) == (94, 2)
    assert [(aside.reason, aside.line_ranges()) for aside in found.set_aside] == [("flagged as invalid", "5-6")]


@pytest.mark.parametrize("slot", [0, 40, 95])
def test_export_alone_is_no_net_load(write, slot):
    table = lines("time,import kWh,export kWh", lambda s, e, v, x: f"{s},{'' if s == STARTS[slot] else v},{x}")
    assert read(write(table))["time"].to_list() == STARTS[:slot] + STARTS[slot + 1 :]


def test_export_may_start_later_than_import(write):
    table = lines("time,import kWh,export kWh", lambda s, e, v, x: f"{s},{v},{x if s >= STARTS[5] else ''}")
    np.testing.assert_allclose(read(write(table))["value"], KWH - np.where(np.arange(96) >= 5, EXPORT, 0))


def test_a_title_can_say_that_a_file_is_export(look):
    title = "Identifiant PRM;Grandeur metier;Unite\n11111111111111;Production;W\nHorodate;Valeur"
    found = look(lines(title, lambda s, e, v, x: f"{e};{round(2000 * v)}"))
    assert (found.total_kwh, found.export_kwh) == (None, pytest.approx(KWH.sum()))


@pytest.mark.parametrize(
    ("table", "option", "settled"),
    [
        (lines("time,Power", lambda s, e, v, x: f"{s},{2 * v}"), "--unit", {"unit": "kW"}),
        (lines("meter,time,foo,bar", lambda s, e, v, x: f"m,{s},{x},{v}"), "--value-column", {"value_column": "bar"}),
        (lines("time,Usage,Demand", lambda s, e, v, x: f"{s},{v},{x}"), "--value-column", {"value_column": "usage"}),
        (
            lines("time;Wh", lambda s, e, v, x: f"{s};{round(1000 * v):,}".replace(",", ".")),
            "--decimal",
            {"decimal": "comma"},
        ),
    ],
)
def test_what_cannot_be_told_is_refused_with_the_option_that_settles_it(write, table, option, settled):
    with pytest.raises(InputError, match=option):
        read(write(table))
    np.testing.assert_allclose(read(write(table), **settled)["value"], KWH)


def test_volts_and_amperes_show_the_unit_of_power(write):
    table = lines("time,power,voltage,current", lambda s, e, v, x: f"{s},{2000 * v},230,{2000 * v / 220}")
    np.testing.assert_allclose(read(write(table))["value"], KWH)


def test_options_override_each_guess(write):
    path = write(lines("a,b,c,d,e", lambda s, e, v, x: f"x,{s - 9 * STEP},{e},{600 * v},{400 * v}"))
    readings = read(path, meter_column="a", time_column="c", value_column=["d", "e"], stamps="end", unit="Wh")
    assert readings.select("meter", "time").rows() == [("x", start) for start in STARTS]
    np.testing.assert_allclose(readings["value"], KWH)


def test_a_table_in_memory_is_read_like_a_file():
    wide = pl.DataFrame({"time": STARTS, "a": KWH, "b": EXPORT})
    np.testing.assert_allclose(read(wide.to_pandas().set_index("time"))["value"], [*KWH, *EXPORT])


def test_a_kind_of_customer_is_no_flow_even_beside_gas(write):
    kinds = {"a": "solar", "b": "gas", "c": "electricity", "d": "shop"}
    rows = [f"{name},{kind},2024-01-15 0{hour}:00,0.5" for name, kind in kinds.items() for hour in range(2)]
    readings = read(write(["meter,type,start,kWh", *rows]))
    assert readings.select("meter", "value").rows() == [(name, 0.5) for name in "aaccdd"]


def test_solar_rows_beside_the_same_meters_electricity_are_export(write):
    kinds = {"electricity": 2, "solar": 0.5, "gas": 9}
    rows = [f"a,{kind},2024-01-15 0{hour}:00,{value}" for kind, value in kinds.items() for hour in range(3)]
    assert read(write(["meter,type,start,kWh", *rows]))["value"].to_list() == [1.5] * 3
