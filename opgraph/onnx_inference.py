"""ONNX's own shape inference, one node at a time, so that folded values feed the next shape."""

import re
from collections.abc import Mapping

import onnx

from opgraph.draft import Node
from opgraph.errors import InputError
from opgraph.graph import Tensor
from opgraph.onnx_constants import Array
from opgraph.onnx_protos import ELEMENT_TYPES, Partial, node_proto, partial_of, schema_of

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

# The inputs whose values decide the shape of an op's outputs.
SHAPE_INPUTS: dict[str, tuple[int, ...]] = {
    "AffineGrid": (1,), "BlackmanWindow": (0,), "CenterCropPad": (1,), "Col2Im": (1, 2),
    "ConstantOfShape": (0,), "DFT": (1, 2), "Expand": (1,), "HammingWindow": (0,),
    "HannWindow": (0,), "MaxUnpool": (2,), "MelWeightMatrix": (0, 1), "OneHot": (1,),
    "Pad": (1, 3), "Range": (0, 1, 2), "Reshape": (1,), "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4), "Split": (1,), "Squeeze": (1,), "STFT": (1, 3), "Tile": (1,),
    "TopK": (1,), "Unsqueeze": (1,), "Upsample": (1,),
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS.split()},
}  # fmt: skip


class Inference:
    """Remembers its answers while one model is read, since layers repeat."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self._answers: dict[object, list[Partial]] = {}

    def outputs(self, node: Node, opset: int, values: Mapping[int, Array]) -> list[Partial]:
        inputs = [self._tensors[name] if name else None for name in node.inputs]
        key = (
            node.type,
            opset,
            repr(node.attrs),
            tuple([tensor and (tensor.dtype, tensor.shape) for tensor in inputs]),
            tuple([(position, value.tobytes()) for position, value in values.items()]),
            tuple(map(bool, node.outputs)),
        )
        if key not in self._answers:
            self._answers[key] = _infer(node, opset, inputs, values)
        return self._answers[key]


def _infer(
    node: Node, opset: int, inputs: list[Tensor | None], values: Mapping[int, Array]
) -> list[Partial]:
    unknown = Partial(None, None)
    found = schema_of(node.type, opset)
    if found is None:
        return [unknown] * len(node.outputs)
    schema, version = found
    model = onnx.ModelProto(ir_version=onnx.IR_VERSION)
    model.opset_import.add(version=version)
    model.graph.node.append(node_proto(node, schema))
    for position, tensor in enumerate(inputs):
        name = f"in{position}"
        if position in values:
            model.graph.initializer.append(onnx.numpy_helper.from_array(values[position], name))
        elif tensor is not None:
            element_type = ELEMENT_TYPES[tensor.dtype]
            info = onnx.helper.make_tensor_value_info(name, element_type, tensor.shape)
            model.graph.input.append(info)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": version}
    try:
        if not schema.deprecated:
            onnx.checker.check_node(model.graph.node[0], context)
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in inputs if tensor)
        raise InputError(f"it cannot take inputs of shape {shapes}: {_reason(error)}.") from None
    for info in inferred.graph.value_info:
        sizes = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        if min(sizes, default=0) < 0:
            raise InputError(f"its input is too small: its output would have shape {sizes}.")
    types = {info.name: partial_of(info.type, {}) for info in inferred.graph.value_info}
    return [types.get(f"out{position}", unknown) for position in range(len(node.outputs))]


def _reason(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return re.split(r"\[\w+Error\] ", first_line)[-1].rstrip(". ")
