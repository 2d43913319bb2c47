"""NEM12 and Green Button XML."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from nemreader import NEMFile

from metercast import InputError
from metercast.readings import examine, green_button, read


def nem12(*channels):
    random, lines = np.random.default_rng(0), ["100,NEM12,202401200000,MDP,RETAILER"]
    for nmi, suffix, unit, minutes, days in channels:
        lines.append(f"200,{nmi},E1E2B1Q1,1,{suffix},N1,SERIAL,{unit},{minutes},")
        for day in days:
            values = ",".join(map(str, random.integers(1, 900, 1440 // minutes) / 100))
            lines.append(f"300,202401{day},{values},A,,,20240120000000,")
    return [*lines, "900"]


def test_nem12_agrees_with_nemreader(write):
    path = write(
        nem12(
            ("6000000001", "B1", "kWh", 30, [15, 16]),
            ("6000000001", "E1", "KWH", 30, [15]),
            ("6000000001", "E1", "KWH", 5, [16]),
            ("6000000001", "E2", "Wh", 30, [15, 16]),
            ("6000000001", "Q1", "kVArh", 30, [15, 16]),
            ("6000000002", "E1", "MWh", 15, [16]),
        )
    )
    expected = {}
    with path.open() as file:
        for nmi, channels in NEMFile(path).parse_nem_file(file).readings.items():
            for suffix in channels.keys() - {"Q1"}:
                for each in channels[suffix]:
                    start = each.t_start.replace(minute=each.t_start.minute // 30 * 30, tzinfo=UTC) - timedelta(
                        hours=10
                    )
                    kwh = each.read_value * {"wh": 1e-3, "kwh": 1, "mwh": 1e3}[each.uom.lower()]
                    expected[nmi, start] = expected.get((nmi, start), 0) + (-kwh if suffix == "B1" else kwh)
    understood = examine(path)
    assert {(meter, time): value for meter, time, value in understood.readings.rows()} == pytest.approx(expected)
    assert understood.timezone == "Australia/Brisbane"


def test_nem12_null_flags_are_gaps(look):
    lines = nem12(("6000000001", "E1", "kWh", 30, [15, 16, 17]))
    lines[3] = lines[3].replace(",A,", ",N,")
    lines[2:3] = [lines[2].replace(",A,", ",V,"), "400,1,10,A,,", "400,11,14,N,,", "400,15,48,S14,1,"]
    found = look(lines, timezone="Australia/Sydney")
    assert (found.readings, found.missing_intervals) == (92, 52)
    assert found.first_start.isoformat() == "2024-01-15T01:00:00+11:00"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[:-1], "line 4: the file stops before its closing 900"),
        (lambda lines: [*lines[:3], lines[3][:100]], "line 4: the record does not hold a date, 48 values"),
        (lambda lines: [line.replace("kWh,30", "kWh,60") for line in lines], "line 3: .* 24 values"),
        (lambda lines: lines[:1] + lines[2:], "line 2: not a valid NEM12 record"),
        (lambda lines: ["100,NEM13,202401200000,MDP,RETAILER", "900"], "ask for the interval data"),
    ],
)
def test_broken_nem12_names_the_line(write, change, message):
    with pytest.raises(InputError, match=message):
        read(write(change(nem12(("6000000001", "E1", "kWh", 30, [15, 16])))))


def entry(address, kind, body, related=""):
    links = f'<link rel="self" href="{address}"/><link rel="related" href="{related}"/>'
    return f'<entry>{links}<content><{kind} xmlns="http://naesb.org/espi">{body}</{kind}></content></entry>\n'


def fields(**values):
    return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())


def feed(*channels):
    """Each channel is a usage point, the fields of its type, and its values. Types come last, so only links tell."""
    entries, types = [entry("Time/1", "LocalTimeParameters", fields(dstOffset=3600, tzOffset=-21600))], []
    for number, (point, kind, values) in enumerate(channels):
        address = f"UsagePoint/{point}/MeterReading/{number}"
        readings = "".join(
            fields(
                IntervalReading=fields(
                    ReadingQuality=fields(quality=17 if value else 10),
                    timePeriod=fields(duration=900, start=1_705_298_400 + 900 * at),
                    value=value,
                )
            )
            for at, value in enumerate(values)
        )
        entries += [
            entry(address, "MeterReading", "", f"ReadingType/{number}"),
            entry(f"{address}/IntervalBlock/1", "IntervalBlock", fields(interval=fields(start=1)) + readings),
        ]
        types.append(entry(f"ReadingType/{number}", "ReadingType", fields(**{"uom": 72, "flowDirection": 1} | kind)))
    return f'<?xml version="1.0"?>\n<feed xmlns="http://www.w3.org/2005/Atom">\n{"".join(entries + types)}</feed>'


def test_green_button_follows_links_to_each_channel(write):
    xml = feed(
        ("home", {"powerOfTenMultiplier": 3}, [4, 5, 0, 7]),
        ("home", {"flowDirection": 19}, [1000, 500, 250, 8000]),
        ("home", {"flowDirection": 4}, [3000, 4500, 1, -1000]),
        ("gas", {"uom": 169, "commodity": 7}, [9, 9, 9, 9]),
        ("shop", {"uom": 38}, [4000, 2000]),
    )
    understood = examine(write(xml))
    assert understood.readings.select("meter", "value").rows() == [
        ("home", 3),
        ("home", 4.5),
        ("home", -1),
        ("shop", 1),
        ("shop", 0.5),
    ]
    assert understood.readings["time"][0] == datetime(2024, 1, 15, 6, tzinfo=UTC)
    assert understood.timezone == "America/Chicago"


def test_green_button_registers_are_differenced(write):
    xml = feed(("home", {"accumulationBehaviour": 3}, [7000, 7500, 8500]))
    assert read(write(xml))["value"].to_list() == [0.5, 1]


def test_green_button_cut_short_names_the_line(write):
    with pytest.raises(InputError, match="line 6: the XML is broken or cut short"):
        read(write(feed(("home", {}, [1, 2]))[:-30]))


def test_entities_are_never_resolved(write):
    other = write("7", "other.txt")
    xml = feed(("home", {}, ["&x;", 2])).replace("\n", f'<!DOCTYPE feed [<!ENTITY x SYSTEM "{other.as_uri()}">]>', 1)
    with pytest.raises(InputError, match="declares entities"):
        read(write(xml))


def test_xml_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(green_button, "MAX_XML_BYTES", 100)
    with pytest.raises(InputError, match="export shorter periods"):
        read(write(feed(("home", {}, [1, 2]))))
