"""System and Device: a chip, as its TOML file describes it."""

from typing import Literal

from pydantic import Field

from devices.runtime import Amount, PerformanceMode, Positive, Power, Section, Startup, Thermal


class Device(Section):
    kind: Literal["npu", "gpu", "cpu"]
    backend: str
    cores: int = Field(1, ge=1)
    performance_mode: PerformanceMode = "burst"
    launch_ms: Amount = 0.0
    host_ms: Amount = 0.0
    capacity_bytes: Amount | None = None
    on_chip_bytes: Amount | None = None
    weight_cache_bytes: Amount | None = None
    startup: Startup = Startup()
    power: Power = Power()


class Bus(Section):
    """The memory that all devices share."""

    bandwidth_gb_s: Positive
    memory_bytes: Positive = 8 * 2**30
    energy_pj_per_byte: Amount = 0.0


class System(Section):
    """A chip: devices in order of preference, on one memory bus."""

    version: Literal[1] = 1
    name: str
    description: str = ""
    host: str = "cpu"
    devices: dict[str, Device]
    bus: Bus
    thermal: Thermal = Thermal()
