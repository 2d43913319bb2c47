"""What every command shares: a quick start, one-line refusals and outputs that are whole or absent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from metercast.cli import app

METERCAST = [sys.executable, "-m", "metercast"]
COMMANDS = [command.callback.__name__ for command in app.registered_commands]


def test_help_imports_nothing_heavy():
    heavy = {"numpy", "polars", "numba", "jinja2", "plotly", "torch", "rich", "holidays"}
    script = f"""
import sys
from metercast.cli import main
for command in [[], *([name] for name in {COMMANDS})]:
    assert main([*command, "--help"]) == 0
sys.exit(sorted({heavy} & set(sys.modules)) or 0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_no_arguments_list_the_commands(run):
    assert {"demo", "forecast", "backtest"} <= set(run().out.split())
    assert run("--version").out.startswith("metercast 0.")


# The readings file is absent, so each of these is refused before anything is read.
EARLY = {
    "--horizon soon": "--horizon",
    "--horizon 8d": "--horizon",
    "--quantiles 10,90": "--quantiles",
    "--quantiles nan": "--quantiles",
    "--quantiles a": "--quantiles",
    "--country XX": "XX",
    "--model gpt": "gpt",
    "--policy never": "never",
    "--device abacus": "abacus",
    "--seed x": "--seed",
    "--seed -1": "seed",
    "--timezone Mars/Olympus": "Mars/Olympus",
    "--closed 25/12/2024": "--closed",
    "--exclude 2024-03-05..2024-03-01": "--exclude",
    "--weather nowhere.csv": "nowhere.csv",
    "--groups nowhere.csv": "nowhere.csv",
    "--horizn 2h": "--horizon",
}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *((f"{name} absent.csv {words}", cause) for name in ("forecast", "backtest") for words, cause in EARLY.items()),
        ("forecast absent.csv", "absent.csv"),
        ("forecast", "give a meter file"),
        ("forecast --state nowhere", "give a meter file"),
        ("forecast absent.csv --state in.csv", "--state"),
        ("forecast absent.csv --rebuild", "--state"),
        ("forecast absent.csv -o out.xlsx", ".parquet"),
        ("forecast absent.csv -o nowhere/out.csv", "nowhere"),
        ("forecast absent.csv -o folder", "is a folder"),
        ("forecast absent.csv --plot plot.jpg", ".png"),
        ("forecast absent.csv --at noon", "--at"),
        ("forecast absent.csv --total --health", "--meter-output"),
        ("forecast absent.csv --meter-output out.csv", "--groups"),
        ("forecast absent.csv --state folder -o folder/out.csv", "inside a folder"),
        ("forecast in.csv -o folder/../in.csv", "overwrite"),
        ("forecast in.csv -o link.csv", "overwrite"),
        ("forecast absent.csv --weather in.csv -o in.csv", "overwrite"),
        ("forecast in.csv --meter nobody -o out.csv", "nobody"),
        ("forecast in.csv --at 2030-01-01T00:00Z -o out.csv", "zone"),
        ("forecast empty.csv", "empty.csv"),
        ("backtest", "FILE"),
        ("backtest absent.csv --every often", "--every"),
        ("backtest absent.csv --delay -1h", "--delay"),
        ("backtest absent.csv --start yesterday", "--start"),
        ("backtest absent.csv --report report.pdf", ".html"),
        ("backtest absent.csv --total --forecasts out.csv --group-forecasts out.csv", "overwrite"),
        ("backtest absent.csv --group-forecasts out.csv", "--total"),
        ("backtest in.csv --start 2030-01-01 --forecasts out.csv", "--start"),
        ("demo --folder nowhere", "nowhere"),
        ("forcast", "forecast"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(run, fleet, line, cause):
    fleet(days=3).write_csv("in.csv")
    Path("empty.csv").touch()
    Path("folder").mkdir()
    Path("link.csv").symlink_to("in.csv")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    result = run(*line.split(), status=2)
    (message,) = (line for line in result.err.splitlines() if not line.startswith("Compiling"))
    assert message.startswith("Error: ") and cause in message
    assert result.out == ""
    assert before == {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_ctrl_c_is_quiet_and_leaves_the_old_output(run, fleet, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    fleet().write_csv("in.csv")
    Path("out.csv").write_text("old")
    monkeypatch.setattr("metercast.evaluation.metrics.Scores.overall", interrupt)
    monkeypatch.setattr("metercast.cli.tables._PART_ROWS", 1)
    assert run("backtest", "in.csv", "--forecasts", "out.csv", status=130) == ("", "")
    assert sorted(map(str, Path().iterdir())) == ["in.csv", "out.csv"]
    assert Path("out.csv").read_text() == "old"


def test_a_replaced_output_keeps_its_permissions(run, fleet):
    fleet(days=3).write_csv("in.csv")
    Path("out.csv").touch(0o600)
    run("forecast", "in.csv", "-o", "out.csv")
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("command", ["forecast", "backtest"])
def test_a_closed_pipe_is_quiet(fleet, tmp_path, command):
    fleet().write_csv(tmp_path / "in.csv")
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*METERCAST, command, tmp_path / "in.csv"], stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    assert result.returncode == 1
    assert "Error" not in result.stderr and "Traceback" not in result.stderr


def test_a_terminal_gets_a_progress_bar(run, fleet, monkeypatch):
    fleet().write_csv("in.csv")
    assert "Replaying" not in run("backtest", "in.csv").err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    result = run("backtest", "in.csv")
    assert "Replaying" in result.err and "Replaying" not in result.out
