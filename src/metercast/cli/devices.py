"""`metercast devices`."""

import math
from typing import Annotated, Any

import typer

from metercast.cli.learning import Model
from metercast.cli.options import AsJson
from metercast.cli.terminal import print_json, print_table
from metercast.errors import InputError


def devices(
    model: Model = None,
    samples: Annotated[
        int, typer.Option(help="Size of the forecast to place: meters times leads.", metavar="N", min=1, max=10**12)
    ] = 4_800,
    deadline: Annotated[
        float | None, typer.Option(help="Seconds that it may take; no limit unless given.", metavar="SECONDS")
    ] = None,
    price: Annotated[
        list[str] | None,
        typer.Option(help="Cost of a second's work, in watts or money, such as gpu=300. Repeatable.", metavar="KIND=N"),
    ] = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Measure again; best on an idle machine.")] = False,
    as_json: AsJson = False,
) -> None:
    """Profile this machine's devices, and show where each layer would run."""
    from metercast.compute.placement.survey import USUAL_PRICES, Survey
    from metercast.models import MODELS

    if (model := model or "default") not in MODELS:
        raise InputError(f"there is no model {model!r}; choose from {', '.join(MODELS)}")
    if deadline is not None and not deadline > 0:
        raise InputError(f"--deadline cannot be {deadline:g}; give seconds above 0")
    prices = USUAL_PRICES | dict(_price(text, list(USUAL_PRICES)) for text in price or ())
    chosen = MODELS[model]()
    report = Survey.take(chosen.architecture, chosen.batch, refresh).as_json(samples, deadline or math.inf, prices)
    if as_json:
        print_json(report)
    else:
        _print_devices(report)
        _print_profiles(report)
        _print_placements(report)


def _price(text: str, kinds: list[str]) -> tuple[str, float]:
    kind, _, number = (part.strip().lower() for part in text.partition("="))
    try:
        if kind in kinds and 0 <= float(number) < 1e15:
            return kind, float(number)
    except ValueError:
        pass
    raise InputError(f"--price {text} cannot be read; give one of {', '.join(kinds)} and a number, as in gpu=300")


def _print_devices(report: dict[str, Any]) -> None:
    rows = [
        (
            kind,
            device["source"],
            f"{device['price']:g}",
            f"{device['start_up']:.1f}",
            f"{1e9 * device['link']['per_item']:.1f}",
            _micro(device["link"]["per_call"]),
        )
        for kind, device in report["devices"].items()
    ]
    print_table(("device", "figures", "price", "start-up s", "link ns/number", "link µs/call"), rows, labels=2)
    for kind, reason in report["absent"].items():
        print(f"No {kind}: {reason}")


def _print_profiles(report: dict[str, Any]) -> None:
    header, rows = ["layer"], [[name] for name in (*report["layers"], "training, all layers")]
    for kind, device in report["devices"].items():
        header += f"{kind} θp", "θc"
        for row, timing in zip(rows, (*device["inference"], device["training"]), strict=True):
            row += map(_micro, timing.values()) if timing else ("-", "-")
        if any(device["reconfigure"]):
            header.append("load")
            for row, seconds in zip(rows, (*device["reconfigure"], 0), strict=True):
                row.append(_micro(seconds) if seconds else "-")
    print("\nMicroseconds for each sample (θp), for each call (θc), and to load new weights:")
    print_table(header, rows)


def _print_placements(report: dict[str, Any]) -> None:
    placed, deadline = report["placements"].values(), report["deadline"]
    rows = list(zip(report["layers"], report["auto"], *(each["devices"] for each in placed), strict=True))
    rows.append(("seconds", "", *(f"{each['seconds']:.3g}" + " (missed)" * each["missed"] for each in placed)))
    rows.append(("cost", "", *(f"{each['cost']:.3g}" for each in placed)))
    print(f"\nTo forecast {report['samples']:,} samples, with {f'{deadline:g} s' if deadline else 'no deadline'}:")
    print_table(("layer", "--device auto", "cheapest in time", "the paper's rule"), rows, labels=4)
    if "fpga" in report["devices"]:
        print("--device auto takes the fastest real devices. The fpga is simulated, so it never takes that.")


def _micro(seconds: float) -> str:
    return f"{1e6 * seconds:,.0f}" if seconds >= 1e-4 else f"{1e6 * seconds:.{1 if seconds >= 1e-5 else 3}f}"
