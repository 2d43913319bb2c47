"""From the name of a device to what a Forecaster runs on."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from metercast.compute.cpu import CpuNetwork
from metercast.compute.fallback import DEVICE_FAULTS, WithFallback
from metercast.compute.layers import Architecture, Floats
from metercast.compute.network import Network
from metercast.compute.placement.pipeline import Pipeline
from metercast.compute.placement.profile import Profile, Timing
from metercast.compute.spans import blocks
from metercast.errors import InputError

DEVICES = "auto", "cpu", "gpu", "fpga"
Predict: TypeAlias = Callable[[Floats, Floats], Floats]  # from weights and samples to outputs


@dataclass(frozen=True)
class Backend:
    learning: Network  # trains, and makes the forecasts that learning checks itself on
    forecasting: Callable[[int], Predict]  # for a job of this many samples in all
    update_time: Timing | None = None  # θp and θc of `learning`, where it has been profiled
    own_weights: Floats | None = None  # those that a user's module starts from

    @classmethod
    def of(cls, network: Network, update_time: Timing | None = None, own_weights: Floats | None = None) -> "Backend":
        return cls(network, lambda job: network.predict, update_time, own_weights)


def check_device(device: str) -> None:
    """Refuse a device that is unknown or absent, naming what is missing."""
    if device not in DEVICES:
        raise InputError(f"there is no device {device!r}; choose from {', '.join(DEVICES)}")
    if device == "gpu":
        from metercast.compute.gpu import find_gpu

        find_gpu()
    elif device == "fpga":
        from metercast.compute.fpga.simulator import check_simulator

        check_simulator()


def check_own_module(module: Any, architecture: Architecture, device: str) -> None:
    """Refuse a PyTorch module that cannot take the place of `architecture`."""
    if module is not None:
        from metercast.compute.gpu_module import check_module

        if device == "fpga":
            raise InputError("the FPGA cannot run a PyTorch module; use the cpu or gpu")
        check_module(module, architecture)


def own_module_layout(module: Any) -> object:
    """The JSON form of what a module must match for saved weights to mean the same in it."""
    if module is None:
        return None
    from metercast.compute.gpu_module import trainable

    return [[name, list(parameter.shape)] for name, parameter in trainable(module).items()]


def open_backend(device: str, architecture: Architecture, batch: int, module: Any = None) -> Backend:
    """`device` has passed `check_device`. A PyTorch `module` takes the place of the architecture's layers."""
    if module is not None:
        return _for_module(module, architecture, device == "gpu")
    cpu = CpuNetwork(architecture)
    match device:
        case "gpu":
            return _on_gpu(cpu, batch)
        case "fpga":
            return _through_fpga(cpu)
        case "auto" if profiles := profiles_for_auto(architecture):
            from metercast.compute.placement.automatic import Automatic

            network = Automatic(cpu, _guarded_gpu(cpu), profiles)
            return Backend(network, lambda job: functools.partial(network.predict, job=job))
    return Backend.of(cpu)


def profiles_for_auto(architecture: Architecture) -> dict[str, Profile]:
    """Empty unless `metercast devices` has profiled a GPU here. The simulator is never among them."""
    gpu = Profile.cached("gpu", architecture)
    cpu = gpu and Profile.cached("cpu", architecture)
    return {"cpu": cpu, "gpu": gpu} if cpu and gpu else {}


def _guarded_gpu(cpu: CpuNetwork) -> WithFallback:
    def open_gpu() -> Network:
        from metercast.compute.gpu import GpuNetwork, find_gpu

        return GpuNetwork(cpu.architecture, find_gpu())

    return WithFallback("GPU", open_gpu, cpu)


def _on_gpu(cpu: CpuNetwork, batch: int) -> Backend:
    from metercast.compute.placement.measure import profile_of

    network = _guarded_gpu(cpu)
    try:
        return Backend.of(network, profile_of("gpu", cpu.architecture, batch).training)
    except DEVICE_FAULTS as error:
        network.fail(error)
        return Backend.of(network)


def _through_fpga(cpu: CpuNetwork) -> Backend:
    """Forecasts take every block that the engine can run through it. Learning stays on the CPU."""
    from metercast.compute.fpga.driver import FpgaDriver
    from metercast.compute.fpga.simulator import Simulator

    driver, every = FpgaDriver(cpu, Simulator()), blocks(cpu.architecture)
    fpga = WithFallback("FPGA", lambda: driver, cpu)
    pipeline = Pipeline(every, [fpga if block in driver.rows else cpu for block in every])
    return Backend(cpu, lambda job: pipeline.predict)


def _for_module(module: Any, architecture: Architecture, on_gpu: bool) -> Backend:
    import torch

    from metercast.compute.gpu import find_gpu
    from metercast.compute.gpu_module import ModuleNetwork, module_weights

    host = ModuleNetwork(module, architecture, torch.device("cpu"))
    gpu = WithFallback("GPU", lambda: ModuleNetwork(module, architecture, find_gpu()), host)
    return Backend.of(gpu if on_gpu else host, own_weights=module_weights(module))
