"""`hetemu list`."""

from typing import Annotated

import typer

import hetemu
from hetemu.cli import common

app = typer.Typer()


@app.command("list")
def list_(
    topic: Annotated[
        str, typer.Argument(help="systems, models, scenarios, strategies, options or parameters.")
    ],
    system: common.SystemFlag = None,
    as_json: common.JsonFlag = False,
) -> None:
    """List the systems, models, strategies or options, or a system's parameters."""
    common.show(hetemu.listing(topic, system), as_json)
