"""From an ONNX model to a Graph."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from opgraph.errors import InputError
from opgraph.graph import Graph
from opgraph.onnx_constants import external_file
from opgraph.onnx_draft import OnnxDraft
from opgraph.onnx_protos import (
    NEWEST_OPSET,
    declared_shape,
    dtype_of,
    is_external,
    tensor_type,
    text,
)
from opgraph.onnx_walk import Scope, Walk, opset_of
from opgraph.sizes import Sizes, bind_inputs


def read_onnx(
    model: onnx.ModelProto,
    name: str,
    sizes: Sizes,
    folder: Path | None = None,
    expect_weights: bool = True,
) -> Graph:
    draft = OnnxDraft(name, folder)
    outputs, conditions = walk_model(model, draft, sizes)
    if expect_weights:
        _warn_of_missing_weights(draft, folder)
    names = (text(output.name) for output in model.graph.output)
    outputs = [draft.add_output(tensor, name) for name, tensor in zip(names, outputs, strict=True)]
    draft.drop_unused([*outputs, *conditions])
    return draft.finish(outputs)


def walk_model(
    model: onnx.ModelProto, draft: OnnxDraft, sizes: Sizes
) -> tuple[list[str], list[str]]:
    """Fill the draft. Returns the model's outputs and the conditions of its control flow."""
    if not model.graph.output:
        raise InputError("this is not an ONNX model, or its graph has no outputs. Export it again.")
    draft.opset = opset_of(model.opset_import, NEWEST_OPSET)
    walk, scope = Walk(model, draft, None), Scope({})
    walk.weights(model.graph, scope)
    inputs = [value for value in model.graph.input if value.name not in scope.names]
    _add_inputs(walk, scope, inputs, sizes)
    return walk.graph(model.graph, scope), walk.conditions


def _add_inputs(
    walk: Walk, scope: Scope, inputs: Sequence[onnx.ValueInfoProto], sizes: Sizes
) -> None:
    draft = walk.draft
    declared = {text(value.name): declared_shape(value.type) for value in inputs}
    shapes = bind_inputs(draft, declared, sizes)
    for value in inputs:
        shape = shapes[text(value.name)]
        name = walk.define(value.name, scope)
        draft.add_tensor(name, shape, dtype_of(tensor_type(value.type).elem_type))
        draft.inputs.append(name)
        pairs = zip(declared[text(value.name)] or (), shape, strict=False)
        draft.resized |= any(isinstance(old, int) and old != new for old, new in pairs)


def _warn_of_missing_weights(draft: OnnxDraft, folder: Path | None) -> None:
    by_location = {
        text(entry.value): tensor
        for tensor in draft.constants.stored.values()
        if is_external(tensor)
        for entry in tensor.external_data
        if entry.key == "location"
    }
    for location, tensor in by_location.items():
        if external_file(tensor, folder) is None:
            draft.warn(
                "External weights are missing from the model's folder, so their sizes come from "
                "their shapes and types",
                location,
            )
