"""What a kernel demands of a device: work for each of its units, and bytes to move."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from devices.node import Node, Storage
from devices.system import Tile
from opgraph.graph import Geometry, Kind, Layout, Tensor


class Unit(IntEnum):
    """The classes of work, in the order of their Rates."""

    MATRIX = 0
    DENSE = 1
    ATTENTION = 2
    GROUPED = 3
    DEPTHWISE = 4
    CHAIN = 5
    UNFOLD = 6
    DRAIN = 7
    VECTOR = 8
    SCALE = 9
    SPECIAL = 10
    REDUCE = 11
    POOL = 12
    COPY = 13
    SHUFFLE = 14
    SERIAL = 15


class Demand(NamedTuple):
    """`work` is indexed by Unit and includes padding; `padding` is the share of MACs that is."""

    work: tuple[float, ...]
    dispatches: float = 0.0
    weight_bytes: float = 0.0
    read_bytes: float = 0.0
    write_bytes: float = 0.0
    padding: float = 0.0
    scratch_bytes: float = 0.0
    on_chip_bytes: float = 0.0


NOTHING = Demand((0.0,) * len(Unit))
MAX_ROW_PADDING = 4


def demand_of(node: Node, tile: Tile, storage: Storage, layout: Layout, unfolded: float) -> Demand:
    kind = node.work.kind
    if kind is Kind.VIEW:
        return NOTHING
    work = [0.0] * len(Unit)
    padding = 0.0
    written = sum([_stored(tensor, tile, layout) for tensor in node.outputs])
    if node.work.macs:
        padding = _add_products(work, node, tile)
        work[Unit.DRAIN] = written
        work[Unit.UNFOLD] = unfolded
    else:
        read = max([_stored(tensor, tile, layout) for tensor in node.activations], default=0)
        _add_other_work(work, node, read, written)
    sizes = [float(storage.size_bytes(tensor)) for tensor in node.inputs]
    if node.work.read_elements is not None and sizes:
        sizes[0] *= min(1.0, node.work.read_elements / max(1, node.inputs[0].elements))
    weight_bytes = sum([size for size, t in zip(sizes, node.inputs, strict=True) if t.constant])
    return Demand(
        tuple(work),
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
        tuple([sum(column) for column in zip(*(demand.work for demand in demands), strict=True)]),
        sum(demand.dispatches for demand in demands),
        sum(demand.weight_bytes for demand in demands),
        sum(demand.read_bytes for demand in demands),
        sum(demand.write_bytes for demand in demands),
        max(demand.padding for demand in demands),
        max(demand.scratch_bytes + demand.write_bytes for demand in demands),
        max(demand.on_chip_bytes for demand in demands),
    )


def _stored(tensor: Tensor, tile: Tile, layout: Layout) -> float:
    if len(tensor.shape) != 4:
        return tensor.elements
    return tensor.elements / max(
        0.25, _fill(tensor.shape[1 if layout == "nchw" else -1], tile.vector)
    )


def _add_products(work: list[float], node: Node, tile: Tile) -> float:
    loops = node.work.geometry
    unit, fill = Unit.MATRIX, 1.0
    if node.work.kind is not Kind.CONV:
        unit = Unit.ATTENTION if len(node.activations) > 1 else Unit.DENSE
    if loops is not None:
        if node.work.kind is Kind.CONV and loops.groups == loops.in_channels > 1:
            unit, fill = Unit.DEPTHWISE, _fill(loops.out_channels, tile.vector)
        else:
            unit = Unit.GROUPED if loops.groups > 1 else unit
            fill = _channel_fill(loops, tile)
            work[Unit.CHAIN] = loops.in_channels // loops.groups * math.prod(loops.kernel)
        fill *= _spatial_fill(loops, tile)
    work[unit] = node.work.macs / fill
    return 1 - fill


def _add_other_work(work: list[float], node: Node, read: float, written: float) -> None:
    kind = node.work.kind
    if kind is Kind.POOL:
        work[Unit.POOL] = max(node.work.other_ops * written / max(1, node.elements), read)
    elif kind is Kind.TRANSCENDENTAL:
        work[Unit.SPECIAL] = written
    elif kind is Kind.SOFTMAX:
        work[Unit.SPECIAL] = work[Unit.REDUCE] = node.elements
    elif kind is Kind.REDUCTION:
        work[Unit.REDUCE] = read
    elif kind is Kind.NORMALIZATION:
        work[Unit.REDUCE] = work[Unit.VECTOR] = 2 * node.elements
    elif node.type == "BatchNormalization":
        work[Unit.SCALE] = written
    elif kind in (Kind.TRANSPOSE, Kind.GATHER):
        work[Unit.SHUFFLE] = node.elements
    elif kind is Kind.COPY:
        work[Unit.COPY] = node.elements
    elif kind in (Kind.SERIAL, Kind.UNKNOWN):
        work[Unit.SERIAL] = max(node.work.other_ops, read, written)
    elif kind is Kind.RESIZE:
        work[Unit.VECTOR] = written * node.work.other_ops / max(1, node.elements)
    else:
        work[Unit.VECTOR] = written


def _fill(size: int, block: int) -> float:
    return size / (math.ceil(size / block) * block) if size > 0 else 1.0


def _channel_fill(loops: Geometry, tile: Tile) -> float:
    groups = max(1, loops.groups)
    depth = loops.in_channels // groups
    if groups == 1 and depth < tile.in_channels:
        depth *= math.prod(loops.strides)
    return _fill(depth, tile.in_channels) * _fill(loops.out_channels // groups, tile.out_channels)


def _spatial_fill(loops: Geometry, tile: Tile) -> float:
    pixels = math.prod(loops.spatial)
    if len(loops.spatial) < 2 or tile.height == 1:
        fill = _fill(pixels, tile.height * tile.width)
    else:
        fill = _fill(loops.spatial[-2], tile.height) * _fill(loops.spatial[-1], tile.width)
    return max(fill, 1 / MAX_ROW_PADDING)
