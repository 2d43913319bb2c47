"""The simulated gateware against integer arithmetic in NumPy, and against float32."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from metercast.compute.architectures import CNN_LSTM
from metercast.compute.cpu import CpuNetwork
from metercast.compute.fpga import program
from metercast.compute.fpga.driver import FpgaDriver
from metercast.compute.fpga.fixed_point import to_fixed
from metercast.compute.fpga.instructions import DEPTH, LANES, Instruction, Op
from metercast.compute.fpga.simulator import Simulator
from metercast.compute.layers import Architecture, Conv1D, Dense, MaxPool, Mix, ReLU
from metercast.compute.placement.pipeline import Pipeline, legs
from metercast.compute.spans import blocks, whole
from metercast.models import MODELS


def reference(block, fixed, values, terms):
    """One block's outputs, and whether each sample saturated."""
    stage, values = block.stages[0], values.astype(np.int64).reshape(len(values), *block.takes)
    match stage.layer:
        case Dense():
            sums = values.reshape(len(values), -1) @ fixed.matrix[1:] + fixed.one * fixed.matrix[0].astype(np.int64)
        case Conv1D(filters, kernel):
            windows, weights = sliding_window_view(values, kernel, 1), fixed.matrix[1:].reshape(kernel, -1, filters)
            sums = np.einsum("nsck,kcf->nsf", windows, weights) + fixed.one * fixed.matrix[0].astype(np.int64)
        case MaxPool(size):
            sums = sliding_window_view(values, size, 1)[:, ::size].max(axis=-1)
        case Mix(heads, count):
            sums = np.einsum("nhk,nk->nh", values.reshape(-1, heads, count), terms)
        case ReLU():
            sums = values
    rounded = (sums.reshape(len(values), -1) + 2**fixed.shift // 2) // 2**fixed.shift
    if isinstance(block.stages[-1].layer, ReLU):
        rounded = rounded.clip(min=0)
    held = rounded.clip(-32768, 32767)
    return held, (held != rounded).any(axis=1)


def on_engine(architecture, stalls=0.0):
    """A driver, and the longest spans that it can run."""
    driver, every = FpgaDriver(CpuNetwork(architecture), Simulator(stalls)), blocks(architecture)
    return driver, [span for span, able in legs(every, [block in driver.rows for block in every]) if able]


def run_reference(span, fixed, rows):
    values, saturated = to_fixed(rows[:, : span.inputs], fixed[0][1].takes)
    for block, each in fixed:
        terms, clipped = to_fixed(rows[:, span.terms_at :][:, : block.mixed], each.of_terms)
        values, overflowed = reference(block, each, values, terms)
        saturated |= clipped | overflowed
    return values * 2.0 ** -fixed[-1][1].gives, saturated


def assert_bit_exact(driver, span, weights, rows):
    steps, before = driver.configure(span, weights), driver.saturated
    fine, overflowed = run_reference(span, [(step.block, step.fixed) for step in steps], rows)
    coarse, saturated = run_reference(span, [(step.block, step.fixed.coarser()) for step in steps], rows)
    assert np.array_equal(driver.run(span, weights, rows), np.where(overflowed[:, None], coarse, fine))
    assert driver.saturated - before == (overflowed & saturated).sum()


@pytest.mark.parametrize("seed", range(80))
def test_random_layer_shapes_are_bit_exact(seed, random_architecture, weights_and_samples):
    """Odd seeds have a link that stalls. The larger rows saturate."""
    random = np.random.default_rng(seed)
    architecture = random_architecture(random)
    driver, spans = on_engine(architecture, stalls=seed % 2 * random.uniform(0.1, 0.9))
    assert spans
    for version in range(2):
        weights = weights_and_samples(architecture, 0, seed + version)[0] * np.float32(10 ** random.uniform(-2, 1))
        for span in spans:
            sizes = np.float32([[0.01], [1], [8], [50], [1000]])
            assert_bit_exact(driver, span, weights, sizes * random.standard_normal((5, span.width), np.float32))


def test_a_block_that_saturates_inside_the_engine_is_reported_once(caplog):
    architecture = Architecture((400,), (Dense(1),))
    driver, (span,) = on_engine(architecture)
    weights, rows = np.float32([1] * 400 + [0]), np.float32([[10], [0.125], [2], [-10]]).repeat(400, axis=1)
    limit = 2.0 ** (15 - driver.configure(span, weights)[0].fixed.coarser().gives)
    for _ in range(2):
        assert driver.run(span, weights, rows)[:, 0] == pytest.approx([limit, 50, 800, -limit], rel=1e-4)
    assert driver.saturated == 4
    assert ["saturated" in message for message in caplog.messages] == [True]


def test_the_longest_sum_of_the_largest_numbers_does_not_wrap():
    most = np.full(DEPTH, -32768, np.int16)
    words = [
        *(Instruction(Op.LOAD, DEPTH).words(), most, Instruction(Op.RECEIVE, DEPTH).words(), most),
        *(Instruction(Op.MULTIPLY, DEPTH, shift=31).words(), Instruction(Op.SEND, 1).words()),
    ]
    assert Simulator().exchange(np.concatenate(words), 1).astype(np.int16) == DEPTH // 2


@pytest.mark.parametrize("architecture", [MODELS["default"]().architecture, CNN_LSTM], ids=["default", "cnn-lstm"])
def test_both_models_run_close_to_float32_with_only_the_lstm_on_the_host(architecture, weights_and_samples):
    (driver, _), cpu, every = on_engine(architecture), CpuNetwork(architecture), blocks(architecture)
    assert [str(block) for block in every if block not in driver.rows] in ([], ["LSTM(32)"])
    weights, x = weights_and_samples(architecture, 20)
    x[0] *= 6  # past the fine scales
    pipeline = Pipeline(every, [driver if block in driver.rows else cpu for block in every])
    outputs, expected = pipeline.predict(weights, x), cpu.predict(weights, x)
    assert np.linalg.norm(outputs - expected) < 0.005 * np.linalg.norm(expected)
    assert np.array_equal(pipeline.predict(weights, x[7:8]), outputs[7:8])
    assert pipeline.predict(weights, x[:0]).shape == (0, architecture.outputs)
    assert driver.saturated == 0


def test_the_multipliers_are_busy_on_the_default_network(weights_and_samples):
    architecture, simulator = MODELS["default"]().architecture, Simulator()
    driver, (weights, x) = FpgaDriver(CpuNetwork(architecture), simulator), weights_and_samples(architecture, 10)
    driver.run(whole(architecture), weights, x[:1])
    before = simulator.cycles
    driver.run(whole(architecture), weights, x)
    products = len(x) * sum(map(program.products, blocks(architecture)))
    assert 0.7 <= products / (LANES * (simulator.cycles - before)) <= 1


def test_blocks_that_do_not_fit_are_left_to_the_host():
    architecture = Architecture((300,), (Dense(300), Dense(4000), Dense(100), Dense(2)))
    assert [str(block) for block in program.allot_rows(blocks(architecture))] == ["Dense(2)"]


def test_replies_that_are_out_of_step_are_a_fault(weights_and_samples):
    class Slipping(Simulator):
        def exchange(self, words, expected):
            return np.roll(super().exchange(words, expected), 1)

    architecture = Architecture((3,), (Dense(2),))
    with pytest.raises(ConnectionError):
        FpgaDriver(CpuNetwork(architecture), Slipping()).run(whole(architecture), *weights_and_samples(architecture, 2))
