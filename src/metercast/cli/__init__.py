"""The `metercast` command. Its modules import Polars and Numba only once a command runs."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from metercast.cli import backtest, demo, devices, drill, forecast, fpga, inspect, policies, replay, serve
from metercast.cli.options import with_option_groups
from metercast.cli.terminal import notices, tell
from metercast.errors import MetercastError

_BAD_INPUT = 2

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _command in (
    demo.demo,
    forecast.forecast,
    backtest.backtest,
    inspect.inspect,
    policies.policies,
    serve.serve,
    replay.replay,
    drill.drill,
    devices.devices,
):
    app.command()(with_option_groups(_command))
app.add_typer(fpga.fpga, name="fpga")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"metercast {version('metercast')}")
        raise typer.Exit


@app.callback()
def _metercast(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Load forecasts with calibrated intervals for every meter in a fleet. Start with `metercast demo`."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if arguments is None:
        # Importing Numba makes many lasting objects. Searching them for garbage, then and at exit, takes a while.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        with notices():
            status = typer.main.get_command(app).main(arguments, "metercast", standalone_mode=False)
        print(end="", flush=True)
    except typer.TyperException as error:
        return _refuse(f"{' '.join(error.format_message().split()).rstrip('.')}; see --help")
    except MetercastError as error:
        return _refuse(str(error))
    except BrokenPipeError:
        # Python flushes stdout again on exit, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _refuse(f"{error.filename or 'the output'}: {error.strerror or error}; check the path and the disk")
    return int(status or 0)


def _refuse(message: str) -> int:
    tell(f"Error: {message}")
    return _BAD_INPUT
