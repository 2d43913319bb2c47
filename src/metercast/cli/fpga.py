"""`metercast fpga`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from metercast.cli.options import AsJson
from metercast.cli.terminal import print_json, print_table, tell
from metercast.errors import InputError

fpga = typer.Typer(help="Build the FPGA engine.", rich_markup_mode=None)


@fpga.command()
def build(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write.", metavar="FOLDER")] = Path(
        "metercast-fpga"
    ),
    verilog_only: Annotated[bool, typer.Option("--verilog-only", help="Stop before synthesis.")] = False,
    seed: Annotated[int, typer.Option(help="The placer's random start.", metavar="N", min=1, max=2**31 - 1)] = 1,
    as_json: AsJson = False,
) -> None:
    """Write the engine's Verilog, then place and route it for a Lattice ECP5."""
    from metercast.compute.fpga import build as tools
    from metercast.compute.fpga.toolchain import require_extra

    require_extra()
    if output.is_file():
        raise InputError(f"--output {output} is a file; name a folder")
    output.mkdir(parents=True, exist_ok=True)
    tools.write_verilog(output)
    tell(f"Wrote {output / tools.VERILOG}")
    if verilog_only:
        return
    tell("Synthesising, placing and routing. This takes a few minutes.")
    tools.synthesise(output)
    routed = tools.route(output, seed)
    tell(f"Wrote {output / tools.SUMMARY}, beside the netlist and the tools' own reports.")
    if as_json:
        print_json(asdict(routed))
    else:
        print(f"{routed.part}: {routed.mhz:g} MHz by static timing, against a target of {tools.TARGET_MHZ}\n")
        print_table(("cells", "used", "of"), [(name, *(f"{n:,}" for n in use)) for name, use in routed.cells.items()])
    if routed.mhz < tools.TARGET_MHZ:
        tell("The target was missed. Another --seed may meet it.")
