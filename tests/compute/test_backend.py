"""Devices as a Forecaster's user meets them."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from polars.testing import assert_frame_equal

from metercast import Forecaster
from metercast.compute import Adam, Squared, Weights, gpu
from metercast.compute.architectures import CNN_LSTM
from metercast.compute.backend import open_backend
from metercast.compute.cpu import CpuNetwork
from metercast.compute.fpga import simulator, toolchain
from metercast.compute.placement.profile import Profile, Timing
from metercast.compute.spans import blocks
from metercast.errors import InputError, MissingExtraError
from metercast.models import MODELS


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METERCAST_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def pretend_gpu(monkeypatch, empty_cache):
    """CPU tensors stand in for a GPU. Gives the names of the spans and updates that reach it."""
    calls, run, train = [], gpu.GpuNetwork.run, gpu.GpuNetwork.train
    monkeypatch.setattr(gpu, "find_gpu", lambda: torch.device("cpu"))
    monkeypatch.setattr(gpu.GpuNetwork, "run", lambda *given: calls.append(str(given[1])) or run(*given))
    monkeypatch.setattr(gpu.GpuNetwork, "train", lambda *given: calls.append("update") or train(*given))
    return calls


def save_profile(kind, architecture, per_sample, training=1e-6, start_up=0.0):
    count = len(blocks(architecture))
    inference = tuple(Timing(each, 1e-6) for each in np.broadcast_to(per_sample, count).tolist())
    Profile("measured", inference, (0.0,) * count, Timing(training, 1e-4), start_up=start_up).save(kind, architecture)


def learned(readings, **settings):
    forecaster = Forecaster(**settings)
    forecaster.learn(readings)
    return forecaster


@pytest.mark.parametrize("model", MODELS)
def test_forecasts_through_the_simulator_differ_only_by_rounding(fleet, model, tmp_path):
    readings = fleet(days=5)
    on_cpu, on_fpga = (
        learned(readings, model=model, device=device, groups={"meter": [], "group": []}) for device in ("cpu", "fpga")
    )
    exact, fixed = on_cpu.forecast(), on_fpga.forecast()
    assert not exact.equals(fixed)
    assert_frame_equal(exact, fixed, abs_tol=0.01)
    # Learning stayed on the CPU, so the state is the same.
    on_fpga.save(tmp_path)
    moved = Forecaster.load(tmp_path, device="cpu")
    assert moved.forecast().equals(exact)
    assert moved.forecast_groups().equals(on_cpu.forecast_groups())


def test_a_link_that_breaks_leaves_the_forecast_to_the_cpu(fleet, monkeypatch, caplog):
    def unplugged(*_):
        raise ConnectionError("unplugged")

    monkeypatch.setattr(simulator.Simulator, "exchange", unplugged)
    assert_frame_equal(learned(fleet(), device="fpga").forecast(), learned(fleet()).forecast())
    assert caplog.messages.count("The FPGA failed, so the CPU takes over: unplugged") == 1


def test_state_from_the_gpu_back_end_loads_where_there_is_none(fleet, pretend_gpu, tmp_path):
    save_profile("gpu", MODELS["default"]().architecture, 1e-6, training=1.0)
    on_gpu = learned(fleet(), device="gpu")
    assert "update" in pretend_gpu
    assert_frame_equal(on_gpu.forecast(), learned(fleet(), device="cpu").forecast(), abs_tol=0.01)
    on_gpu.save(tmp_path / "state")
    expected = on_gpu.forecast()
    pretend_gpu.clear()
    assert_frame_equal(Forecaster.load(tmp_path / "state").forecast(), expected, abs_tol=1e-4)
    assert not pretend_gpu


def test_the_solver_gets_a_faster_devices_costs(fleet, pretend_gpu):
    save_profile("gpu", MODELS["default"]().architecture, 1e-6, training=1e-8)
    done = learned(fleet(), device="gpu").updates
    assert done.updates and done.train_seconds == pytest.approx(1e-8 * done.samples + 1e-4 * done.updates)


def test_auto_splits_a_job_only_when_that_repays_starting_the_gpu(pretend_gpu, weights_and_samples):
    save_profile("cpu", CNN_LSTM, 1e-4, training=1e-2)
    save_profile("gpu", CNN_LSTM, [1e-5] * 4 + [1e-3] * 4, training=1e-3, start_up=3.6)
    backend, (weights, x) = open_backend("auto", CNN_LSTM, 32), weights_and_samples(CNN_LSTM, 64)
    expected = CpuNetwork(CNN_LSTM).predict(weights, x)
    # The GPU saves 0.36 ms a sample, so 10,000 samples repay it, and the order of jobs does not matter.
    for job, pays in (9_000, False), (11_000, True), (9_000, False), (0, False):
        pretend_gpu.clear()
        assert backend.forecasting(job)(weights, x) == pytest.approx(expected, abs=1e-5)
        assert pretend_gpu == ["Conv1D(64, 2) + ReLU + MaxPool(2) + Conv1D(64, 2) + ReLU + MaxPool(2)"] * pays
    for samples, pays in (380, False), (420, True):
        pretend_gpu.clear()
        backend.learning.train(Weights.start(weights), x, x[:, 0], np.arange(samples) % 64, 256, (Squared(),), Adam(0))
        assert pretend_gpu == ["update"] * pays


def test_auto_carries_on_when_the_profiled_gpu_has_gone(empty_cache, weights_and_samples, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    save_profile("cpu", CNN_LSTM, 1e-4)
    save_profile("gpu", CNN_LSTM, 1e-6)
    weights, x = weights_and_samples(CNN_LSTM, 8)
    outputs = open_backend("auto", CNN_LSTM, 32).forecasting(10**6)(weights, x)
    assert outputs == pytest.approx(CpuNetwork(CNN_LSTM).predict(weights, x))
    assert "The GPU failed" in caplog.text


def test_auto_is_the_plain_cpu_without_a_gpu_profile_and_never_the_simulator(empty_cache):
    save_profile("cpu", CNN_LSTM, 1.0)
    save_profile("fpga", CNN_LSTM, 1e-9)
    backend = open_backend("auto", CNN_LSTM, 32)
    assert type(backend.learning) is CpuNetwork
    assert backend.forecasting(10**9) == backend.learning.predict


def test_auto_imports_no_accelerator_and_profiles_nothing(empty_cache, tmp_path):
    script = """
import sys
from metercast.compute.architectures import CNN_LSTM
from metercast.compute.backend import check_device, open_backend
check_device("auto"), open_backend("auto", CNN_LSTM, 32)
sys.exit(sorted({"torch", "amaranth"} & set(sys.modules)) or 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("damage", ["", "{", "[]", '{"inference": 3}'])
def test_a_damaged_profile_counts_as_none(empty_cache, tmp_path, damage):
    save_profile("gpu", CNN_LSTM, 1e-6)
    assert Profile.cached("gpu", CNN_LSTM).training == (1e-6, 1e-4)
    next((tmp_path / "cache").iterdir()).write_text(damage)
    assert Profile.cached("gpu", CNN_LSTM) is None


@pytest.mark.parametrize(("built", "missing"), [(False, "without CUDA"), (True, "finds no GPU")])
def test_an_absent_gpu_is_explained(monkeypatch, built, missing):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=missing):
        Forecaster(device="gpu")


def test_what_the_simulator_lacks_is_named(empty_cache, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(InputError, match=r"needs a C\+\+ compiler"):
        Forecaster(device="fpga")
    monkeypatch.setattr(toolchain, "find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"metercast\[fpga\]"):
        Forecaster(device="fpga")
