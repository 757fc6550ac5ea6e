"""What `import hetemu` does: check that our packages are ours, and put off loading them."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

PACKAGES = ("opgraph", "devices", "scheduler", "emulator")


def refuse_hidden_packages() -> None:
    """The packages have generic names, so a user's own file can hide one."""
    home = Path(__file__).resolve().parents[1]
    for name in PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != home / name:
            raise ImportError(
                f"{spec.origin} hides hetemu's own package {name!r}, so rename it or move it out "
                "of the way."
            )


def public_names() -> list[str]:
    return list(import_module("hetemu.public").__all__)


def public_object(name: str) -> Any:
    if name == "__all__":
        return public_names()
    # Python asks here before it imports a submodule, and tools ask for all kinds of dunders.
    is_other = name.startswith("_") or not name.isidentifier() or find_spec(f"hetemu.{name}")
    if is_other or name not in public_names():
        raise AttributeError(f"module 'hetemu' has no attribute {name!r}")
    return getattr(import_module("hetemu.public"), name)
