"""A discrete-event emulator of chips that combine an NPU, a GPU and a CPU.

The public names are those of `hetemu.public`. They load on first use, so that importing is quick.
"""

from typing import TYPE_CHECKING

from hetemu.importing import public_names, public_object, refuse_hidden_packages

refuse_hidden_packages()

if TYPE_CHECKING:
    from hetemu.public import *  # noqa: F403
else:
    __getattr__, __dir__ = public_object, public_names
