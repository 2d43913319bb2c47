import hashlib
import json
import re
from pathlib import Path

import pytest
import torch

from metercast.compute.fpga import build


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_the_table_names_every_layer_and_what_is_absent(run):
    out = run("devices").out
    assert re.search(r"^fpga +simulated", out, re.MULTILINE)
    assert re.search(r"^Mix\(\d+, \d+\) +cpu ", out, re.MULTILINE)
    assert "No gpu: PyTorch" in out


def test_price_and_deadline_move_the_placement_but_never_auto(run):
    def report(*options):
        return json.loads(run("devices", "--model", "cnn-lstm", "--json", "--price", "fpga=0", *options).out)

    cheap, rushed = report(), report("--deadline", "1e-9")
    assert cheap["placements"]["exact"]["devices"] == ["fpga"] * 4 + ["cpu"] + ["fpga"] * 3
    assert cheap["auto"] == rushed["auto"] == ["cpu"] * 8
    assert (cheap["placements"]["exact"]["missed"], rushed["placements"]["exact"]["missed"]) == (False, True)
    assert rushed["placements"]["exact"]["seconds"] < cheap["placements"]["exact"]["seconds"]


@pytest.mark.parametrize(
    "option",
    [
        "--price tpu=3",
        "--price gpu",
        "--price gpu=-1",
        "--price gpu=nan",
        "--deadline 0",
        "--deadline nan",
        "--model x",
    ],
)
def test_bad_options_are_refused(run, option):
    assert option.split()[0].strip("-") in run("devices", *option.split(), status=2).err


def test_a_state_moves_between_devices(run, fleet):
    fleet(days=4).write_csv("meters.csv")
    for device in "fpga", "cpu":
        run("forecast", "meters.csv", "--state", "state", "--device", device, "-o", f"{device}.csv")
    run("forecast", "meters.csv", "-o", "auto.csv")
    assert Path("fpga.csv").read_text() != Path("cpu.csv").read_text() == Path("auto.csv").read_text()
    assert "CUDA" in (error := run("forecast", "meters.csv", "--device", "gpu", status=2).err) or "no GPU" in error


def test_the_shipped_routing_result_is_that_of_this_gateware(run):
    """After a change to the gateware, run `metercast fpga build` and copy its routed.json into compute/fpga."""
    run("fpga", "build", "-o", "out", "--verilog-only")
    verilog, routed = Path("out/engine.v").read_bytes(), build.Routed.shipped()
    assert b"input [15:0] s_axis_tdata;" in verilog
    assert hashlib.sha256(verilog).hexdigest() == routed.verilog_sha256
    assert routed.mhz >= build.TARGET_MHZ


def test_the_routers_report_is_summarised_and_a_missed_clock_is_told(run, monkeypatch):
    """The tools take minutes, so this is a report of their form."""
    use = {cell: {"used": 1, "available": 9} for cell in ("TRELLIS_COMB", "TRELLIS_FF", "MULT18X18D", "DP16KD")}
    report = json.dumps({"fmax": {"clk": {"achieved": 98.7654, "constraint": 100}}, "utilization": use})
    monkeypatch.setattr(build, "translate", lambda *_: "module engine; endmodule")
    monkeypatch.setattr(build, "run_yowasp", lambda *given: (given[-1] / "nextpnr.json").write_text(report))
    printed = run("fpga", "build")
    assert "98.77 MHz" in printed.out
    assert "missed" in printed.err
    assert json.loads(Path("metercast-fpga/routed.json").read_text())["cells"]["multiplier"] == [1, 9]
    run("fpga", "build", "--verilog-only")
    assert [path.name for path in Path("metercast-fpga").iterdir()] == ["engine.v"]
