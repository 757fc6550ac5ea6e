"""Reading and writing users' files, with failures turned into messages."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any, TypeAlias

from opgraph.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 128 * 2**20


def read_bytes(path: PathLike, limit_bytes: int, first_bytes: int = -1) -> bytes:
    """The content, or its start, of a regular file that is neither empty nor past the limit."""
    file = Path(path)
    try:
        if not file.is_file():
            problem = "is not a file" if file.exists() else "does not exist"
            raise InputError(f"{file} {problem}. Check the path.")
        size_bytes = file.stat().st_size
        if size_bytes == 0:
            raise InputError(f"{file} is empty. Save or download it again.")
        if size_bytes > limit_bytes:
            raise InputError(f"{file} has {size_bytes:,} bytes; the limit is {limit_bytes:,}.")
        with file.open("rb") as stream:
            return stream.read(first_bytes)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def read_text(path: PathLike, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 text, with or without a byte-order mark."""
    try:
        return read_bytes(path, limit_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it again as UTF-8."
        ) from None


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct it there.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be one of hetemu's files.") from None


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, limit_bytes=2**22))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct it there.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be one of hetemu's files.") from None


def write_atomically(path: PathLike, content: str | bytes) -> Path:
    """Replace `path` only by a complete file."""
    file = Path(path)
    partial = file.parent / f".{file.name}.{os.getpid()}.partial"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Choose another path.") from None
    return file
