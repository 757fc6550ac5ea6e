"""The `hetemu` command."""

import sys

import typer

from hetemu.cli import batches, fidelity, listing, playing, running, studying
from opgraph.errors import Error

app = typer.Typer(
    help="Emulate a neural network on a chip with an NPU, a GPU and a CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (running, studying, batches, playing, fidelity, listing):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app()
    except Error as error:
        from hetemu.views.page import printable

        lines = map(printable, str(error).splitlines())
        print("Error:", "\n".join(lines), file=sys.stderr)
        sys.exit(2)
