"""`metercast inspect`: what was understood of some files."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from metercast.cli.options import AsJson
from metercast.cli.reading import Files, ReadingOptions
from metercast.cli.terminal import print_json
from metercast.evaluation.text import inert

if TYPE_CHECKING:
    from metercast.evaluation.inspection import Inspection
    from metercast.readings.batch import Description

_MOST_LISTED = 6


def inspect(files: Files, reading: ReadingOptions, as_json: AsJson = False) -> None:
    """Show what is read from files: columns, unit, zone, totals, gaps, and what is set aside."""
    from metercast.evaluation.inspection import summarise
    from metercast.readings import survey

    found = summarise(survey(*files, **dataclasses.asdict(reading)))
    if as_json:
        print_json(found.as_json())
        return
    sections = [(file.file, list(_file_lines(file))) for file in found.files[:_MOST_LISTED]]
    if found.files[_MOST_LISTED:]:
        sections.append((f"and {len(found.files) - _MOST_LISTED:,} more tables, which --json lists", []))
    sections.append(("Readings", list(_summary_lines(found))))
    for title, lines in sections:
        print(inert(title), *(inert(f"  {name:<12}{text}") for name, text in lines), sep="\n", end="\n\n")
    drift = found.diagnosis.sentences() if found.diagnosis else []
    aside = [str(each) for each in found.set_aside]
    for title, sentences in {"Set aside": aside, "Notes": found.notes, "Drift": drift}.items():
        if sentences:
            print(title, *(inert(f"  {sentence}") for sentence in sentences), sep="\n", end="\n\n")


def _file_lines(file: "Description") -> Iterator[tuple[str, str]]:
    yield "layout", file.layout
    for role, names in file.columns.items():
        many = f"{names[0]} ... {names[-1]} ({len(names):,} columns)"
        yield role, many if len(names) > 2 * _MOST_LISTED else " | ".join(names)
    yield "unit", ", ".join(file.units) or "not stated, so kept as written and totalled as kWh (--unit)"
    if file.cumulative:
        yield "values", "a running total (--no-cumulative)"
    else:
        yield "stamps", f"the {file.stamps} of each interval (--stamps)"


def _summary_lines(found: "Inspection") -> Iterator[tuple[str, str]]:
    yield "meters", f"{found.meters:,}"
    if found.interval_minutes:
        yield "interval", f"{found.interval_minutes} minutes"
        yield "readings", f"{found.readings:,}"
    else:
        grid = found.forecast_interval_minutes
        yield (
            "interval",
            f"irregular, put on a grid of {grid} minutes (--interval)" if grid else "no whole interval yet",
        )
        yield "samples", f"{found.readings:,}"
    if found.first_start and found.last_start:
        yield "first", found.first_start.isoformat(" ", "minutes")
        yield "last", found.last_start.isoformat(" ", "minutes")
    yield "zone", found.timezone or "unknown, so stamps stay as written (--timezone)"
    for name, kwh in {"import": found.total_kwh, "export": found.export_kwh}.items():
        if kwh is not None:
            yield name, f"{kwh:,.3f} kWh"
    if found.missing_intervals is not None:
        yield "missing", f"{found.missing_intervals:,} intervals"
    for gap in found.longest_gaps[:3]:
        yield "", f"{gap.intervals:,} from {gap.start.isoformat(' ', 'minutes')} in {gap.meter}"
