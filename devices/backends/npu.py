"""Backends of NPUs, which compile whole graphs."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from devices.backend import CLAMPS, Backend, folds_into_weights
from devices.backends.lists import OPS
from devices.edges import Allocator
from devices.node import Node
from opgraph.graph import DTYPE_BITS, Kind, Precision

UP_TO_32_BITS = frozenset(dtype for dtype, bits in DTYPE_BITS.items() if bits <= 32)


class Npu(Backend):
    """A graph compiler: it applies activations as results leave the matrix unit."""

    dtypes = UP_TO_32_BITS
    max_rank = 4
    sub_tensors = True
    tiles_on_chip = True
    allocators = (Allocator("dma_buf", exports=True, imports=True),)

    def unfolded_elements(self, node: Node) -> int:
        """The matrix unit cannot skip pixels, so a strided input is first sorted by phase."""
        loops = node.work.geometry
        strided = node.work.kind is Kind.CONV and loops and math.prod(loops.strides) > 1
        return node.inputs[0].elements if strided else 0

    def fuses(self, kernel: Sequence[Node], node: Node) -> bool:
        if folds_into_weights(kernel, node):
            return True
        return node.type in CLAMPS and kernel[0].work.kind is not Kind.VIEW


class Qnn(Npu):
    """Qualcomm's QNN on the Hexagon tensor processor."""

    ops = OPS["qnn"]
    max_rank = 5


class EdgeTpu(Npu):
    ops = OPS["edgetpu"]
    runs_as: ClassVar[Mapping[Precision, Sequence[Precision]]] = {}
    allocators = (Allocator("edgetpu_sram"),)

    def why_unsupported(self, node: Node) -> str | None:
        if node.work.kind is Kind.MATMUL and len(node.activations) > 1:
            return "A matrix product needs constant weights."
        return super().why_unsupported(node)


class Rknn(Npu):
    ops = OPS["rknn"]
    max_rank = 5


class CoreMl(Npu):
    ops = OPS["coreml"]
    max_rank = 5
    runs_as: ClassVar[Mapping[Precision, Sequence[Precision]]] = {
        "fp32": ("fp16",), "int8": ("fp16",), "w8a16": ("fp16",),
    }  # fmt: skip


class Nnapi(Npu):
    ops = OPS["nnapi"]
