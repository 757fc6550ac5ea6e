"""Winograd's 3x3 convolution, which trades multiplications for transforms and larger weights."""

import math
from dataclasses import replace

from devices.node import Node

TRANSFORM_MACS = 24
"""What transforming one input or output element costs, in multiply-accumulates."""


def winograd(node: Node, tile: int) -> Node:
    """The convolution as F(tile x tile, 3 x 3), where it is eligible and that is less work."""
    loops = node.work.geometry
    if node.type != "Conv" or loops is None or loops.kernel != (3, 3) or loops.groups != 1:
        return node
    if any(step != 1 for step in (*loops.strides, *loops.dilations)):
        return node
    blocks = loops.batch * math.prod(math.ceil(size / tile) for size in loops.spatial)
    per_point = loops.in_channels * loops.out_channels
    per_point += TRANSFORM_MACS * (loops.in_channels + loops.out_channels)
    macs = blocks * (tile + 2) ** 2 * per_point
    if macs >= node.work.macs:
        return node
    data, weights, *bias = node.inputs
    weights = replace(weights, shape=(loops.out_channels, loops.in_channels, tile + 2, tile + 2))
    return node._replace(
        type="WinogradConv", work=replace(node.work, macs=macs), inputs=(data, weights, *bias)
    )
