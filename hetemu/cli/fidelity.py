"""`hetemu validate` and `hetemu calibrate`."""

from pathlib import Path
from typing import Annotated, TypeAlias

import typer

import hetemu
from hetemu.cli import common
from hetemu.defaults import SYSTEM

app = typer.Typer()

TABLE_HELP = "A CSV with the columns system, device, precision, model and latency_ms."
GraphsFlag: TypeAlias = Annotated[
    str | None,
    typer.Option(
        "--graphs", metavar="DIR", help="The folder of the models.", show_default="built-in models"
    ),
]


@app.command()
def validate(
    table: Annotated[str, typer.Argument(help=TABLE_HELP)],
    graphs: GraphsFlag = None,
    system: Annotated[
        str | None, typer.Option("--system", help="Predict every row with this system.")
    ] = None,
    plot: common.PlotFlag = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Predict measured latencies, and show the errors."""
    validation = hetemu.validate(table, graphs, system)
    if plot:
        validation.plot().save(plot)
    common.show(validation, as_json, {"chart": plot})


@app.command()
def calibrate(
    table: Annotated[str, typer.Argument(help=TABLE_HELP)],
    out: Annotated[str, common.file_flag("--out", "The system file to write.")],
    graphs: GraphsFlag = None,
    base: Annotated[
        str | None, typer.Option("--base", help="The system to start from.", show_default=SYSTEM)
    ] = None,
    plot: common.PlotFlag = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Write a system file for your own chip, from its measured times."""
    calibration = hetemu.calibrate(table, graphs, base, name=Path(out).stem)
    calibration.save(out)
    if plot:
        calibration.plot().save(plot)
    common.show(calibration, as_json, {"system": out, "chart": plot})
