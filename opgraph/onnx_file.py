"""Parsing an ONNX file without its large weights, which are stepped over on disk."""

import io
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from opgraph.errors import InputError
from opgraph.limits import MAX_NODES, MAX_STRUCTURE_BYTES

_SMALL_WEIGHT_BYTES = 2**14

# For each message on the way to a tensor, its fields that lead on, by number in onnx.proto.
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {4: "values", 5: "tensor", 6: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": dict.fromkeys((4, 5, 7, 9, 10, 11), "values"),
}
_FIXED_WIDTHS = {1: 8, 5: 4}


def parse_structure(path: Path) -> onnx.ModelProto:
    """The model, in which tensors of more than 16 kB have a shape and a type but no values."""
    try:
        with path.open("rb") as stream:
            content = _Skimmer(stream).message("model", path.stat().st_size)
        return onnx.load_model_from_string(content)
    except EOFError:
        raise InputError("the file is truncated. Download or export it again.") from None
    except (DecodeError, RecursionError):
        raise InputError(
            "the file is damaged, nested too deeply, or not ONNX. Export it again."
        ) from None


class _Skimmer:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._kept_bytes = 0
        self._fields = 0

    def message(self, kind: str, end: int) -> bytes:
        kept = io.BytesIO()
        while self._stream.tell() < end:
            tag = self._varint()
            content = self._field(kind, tag, end)
            if content is not None:
                kept.write(_encode(tag) + content)
        return kept.getvalue()

    def _field(self, kind: str, tag: int, end: int) -> bytes | None:
        self._fields += 1
        if self._fields > 4 * MAX_NODES:
            raise InputError(f"the model has more than {MAX_NODES:,} nodes, which is the limit.")
        number, wire_type = tag >> 3, tag & 7
        if number == 0 or wire_type not in (0, 1, 2, 5):
            raise DecodeError
        if wire_type == 0:
            return _encode(self._varint())
        size_bytes = _FIXED_WIDTHS.get(wire_type) or self._varint()
        field_end = self._stream.tell() + size_bytes
        if field_end > end:
            raise EOFError if kind == "model" else DecodeError
        inner = _LEADS_TO[kind].get(number) if size_bytes > _SMALL_WEIGHT_BYTES else None
        if inner == "values":
            self._stream.seek(field_end)
            return None
        content = self.message(inner, field_end) if inner else self._read(size_bytes)
        return _encode(len(content)) + content if wire_type == 2 else content

    def _read(self, size_bytes: int) -> bytes:
        self._kept_bytes += size_bytes
        if self._kept_bytes > MAX_STRUCTURE_BYTES:
            raise InputError(
                f"the graph takes more than {MAX_STRUCTURE_BYTES // 2**20} MiB without its "
                "weights, which is the limit."
            )
        return self._stream.read(size_bytes)

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._stream.read(1)
            if not byte:
                raise EOFError
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise DecodeError


def _encode(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
