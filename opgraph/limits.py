"""How large a model may be. Each limit stands well above real models."""

from opgraph.errors import InputError

MAX_NODES = 300_000  # counted after inlining and unrolling, folded nodes included
MAX_NESTING = 32
MAX_RANK = 32
MAX_ELEMENTS = 2**40
MAX_FILE_BYTES = 64 * 2**30
MAX_STRUCTURE_BYTES = 128 * 2**20  # of an ONNX file, its large weights aside
MAX_VALUE_ELEMENTS = 2**16  # of a constant whose values decide a shape


class LimitError(InputError):
    """The model as a whole is past a limit; no one node is at fault."""
