"""The op lists of ops.toml."""

from pathlib import Path

from opgraph.files import read_toml

_TABLE = read_toml(Path(__file__).with_name("ops.toml"))

OPS = {name: frozenset(f"{_TABLE['views']} {text}".split()) for name, text in _TABLE.items()}
