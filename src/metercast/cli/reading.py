"""The options that say how to read meter files, shared by every command that takes them."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from metercast.readings import Understood

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Meter files or folders of them; - is standard input.", show_default=False),
]


def _option(description: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=description, metavar=metavar, show_default=False)


@dataclasses.dataclass(frozen=True)
class ReadingOptions:
    """One field for each keyword of `metercast.read`. What is left unset is worked out from the file."""

    timezone: Annotated[str | None, _option("Zone of the meters, such as Europe/London.", metavar="ZONE")] = None
    clock: Annotated[
        Literal["local", "standard"] | None, _option("Whether stamps follow daylight saving or keep standard time.")
    ] = None
    interval: Annotated[str | None, _option("Resample to this interval, such as 30m.", metavar="LENGTH")] = None
    unit: Annotated[str | None, _option("Unit of the values: kWh, Wh, MWh, kW, W or MW.", metavar="NAME")] = None
    channel: Annotated[Literal["net", "import", "export"], _option("Flow to use; net unless given.")] = "net"
    stamps: Annotated[Literal["start", "end"] | None, _option("The edge of its interval that a stamp marks.")] = None
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, _option("Order of day, month and year.")] = None
    decimal: Annotated[Literal["point", "comma"] | None, _option("The decimal mark.")] = None
    cumulative: Annotated[
        bool | None, _option("Whether values are a running total.", "--cumulative/--no-cumulative")
    ] = None
    layout: Annotated[
        Literal["long", "wide", "day"] | None, _option("Value columns are channels, meters, or the slots of a day.")
    ] = None
    meter_column: Annotated[str | None, _option("Column of meter ids.", metavar="NAME")] = None
    time_column: Annotated[str | None, _option("Column of time stamps.", metavar="NAME")] = None
    value_column: Annotated[list[str] | None, _option("Column of values; repeat for several.", metavar="NAME")] = None
    meter_id: Annotated[str | None, _option("Id for the meter of files that name none.", metavar="ID")] = None
    sheet: Annotated[str | None, _option("Sheet of a workbook.", metavar="NAME")] = None
    encoding: Annotated[str | None, _option("Text encoding, such as cp1252.", metavar="NAME")] = None
    skip_bad_rows: Annotated[bool, _option("Set aside rows that do not fit the header.", "--skip-bad-rows")] = False

    def examine(self, files: list[Path]) -> "Understood":
        from metercast.readings import examine

        return examine(*files, **dataclasses.asdict(self))
