"""What a kernel demands of a device: work for each of its units, and bytes to move."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from devices.node import Node, Storage
from devices.system import Device, Tile
from opgraph.graph import Geometry, Kind


class Unit(IntEnum):
    """The classes of work, each with its own rate."""

    MATRIX = 0
    DEPTHWISE = 1
    ATTENTION = 2
    DRAIN = 3
    VECTOR = 4
    SPECIAL = 5
    REDUCE = 6
    POOL = 7
    SHUFFLE = 8
    SERIAL = 9


class Demand(NamedTuple):
    """`work` is indexed by Unit and includes padding; `padding` is the share of MACs that is."""

    work: Sequence[float]
    dispatches: float = 0.0
    weight_bytes: float = 0.0
    read_bytes: float = 0.0
    write_bytes: float = 0.0
    padding: float = 0.0
    scratch_bytes: float = 0.0
    on_chip_bytes: float = 0.0


NOTHING = Demand((0.0,) * len(Unit))


def demand_of(node: Node, device: Device, storage: Storage) -> Demand:
    kind = node.work.kind
    if kind is Kind.VIEW:
        return NOTHING
    work = [0.0] * len(Unit)
    padding = 0.0
    if node.work.macs:
        padding = _add_products(work, node, device.tile)
    else:
        _add_other_work(work, node)
    sizes = [float(storage.size_bytes(tensor)) for tensor in node.inputs]
    if node.work.read_elements is not None and sizes:
        sizes[0] *= min(1.0, node.work.read_elements / max(1, node.inputs[0].elements))
    weight_bytes = sum([size for size, t in zip(sizes, node.inputs, strict=True) if t.constant])
    return Demand(
        work,
        dispatches=node.work.steps,
        weight_bytes=weight_bytes,
        read_bytes=sum(sizes) - weight_bytes,
        write_bytes=sum([storage.size_bytes(tensor) for tensor in node.outputs]),
        padding=padding,
    )


def in_sequence(demands: Sequence[Demand]) -> Demand:
    """Kernels that run one after another, such as the parts of a lowered op."""
    if len(demands) == 1:
        return demands[0]
    return Demand(
        [sum(column) for column in zip(*(demand.work for demand in demands), strict=True)],
        sum(demand.dispatches for demand in demands),
        sum(demand.weight_bytes for demand in demands),
        sum(demand.read_bytes for demand in demands),
        sum(demand.write_bytes for demand in demands),
        max(demand.padding for demand in demands),
        max(demand.scratch_bytes + demand.write_bytes for demand in demands),
        max(demand.on_chip_bytes for demand in demands),
    )


def _add_products(work: list[float], node: Node, tile: Tile) -> float:
    loops = node.work.geometry
    unit, fill = Unit.MATRIX, 1.0
    if loops is not None:
        if node.work.kind is Kind.CONV and loops.groups == loops.in_channels > 1:
            unit, fill = Unit.DEPTHWISE, _fill(loops.out_channels, tile.vector)
        else:
            fill = _channel_fill(loops, tile)
        fill *= _spatial_fill(loops, tile)
    if node.work.kind is Kind.MATMUL and len(node.activations) > 1:
        unit = Unit.ATTENTION
    work[unit] = node.work.macs / fill
    work[Unit.DRAIN] = node.elements
    return 1 - fill


def _add_other_work(work: list[float], node: Node) -> None:
    kind = node.work.kind
    written = node.elements
    read = max([tensor.elements for tensor in node.activations], default=0)
    if kind is Kind.POOL:
        work[Unit.POOL] = max(node.work.other_ops, read)
    elif kind is Kind.TRANSCENDENTAL:
        work[Unit.SPECIAL] = written
    elif kind is Kind.SOFTMAX:
        work[Unit.SPECIAL] = work[Unit.REDUCE] = written
    elif kind is Kind.REDUCTION:
        work[Unit.REDUCE] = read
    elif kind is Kind.NORMALIZATION and node.type != "BatchNormalization":
        work[Unit.REDUCE] = work[Unit.VECTOR] = 2 * read
    elif kind in (Kind.TRANSPOSE, Kind.GATHER):
        work[Unit.SHUFFLE] = written
    elif kind in (Kind.SERIAL, Kind.UNKNOWN):
        work[Unit.SERIAL] = max(node.work.other_ops, read, written)
    else:
        work[Unit.VECTOR] = written


def _fill(size: int, block: int) -> float:
    return size / (math.ceil(size / block) * block) if size > 0 else 1.0


def _channel_fill(loops: Geometry, tile: Tile) -> float:
    groups = max(1, loops.groups)
    return _fill(loops.in_channels // groups, tile.in_channels) * _fill(
        loops.out_channels // groups, tile.out_channels
    )


def _spatial_fill(loops: Geometry, tile: Tile) -> float:
    if len(loops.spatial) < 2:
        return _fill(math.prod(loops.spatial), tile.height * tile.width)
    return _fill(loops.spatial[-2], tile.height) * _fill(loops.spatial[-1], tile.width)
