"""`hetemu validate` and `hetemu calibrate`."""

from pathlib import Path
from typing import Annotated, TypeAlias

import typer

import hetemu
from hetemu.cli import common
from hetemu.defaults import SYSTEM
from opgraph.errors import InputError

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
    out: Annotated[str, common.file_flag("--out", "The system file to write.")],
    source: Annotated[
        str | None, typer.Argument(help=f"{TABLE_HELP} With --profile, the model.")
    ] = None,
    graphs: GraphsFlag = None,
    base: Annotated[
        str | None, typer.Option("--base", help="The system to start from.", show_default=SYSTEM)
    ] = None,
    profile: common.ProfileFlag = None,
    precision: common.PrecisionFlag = None,
    shape: common.ShapeFlag = None,
    dim: common.DimFlag = None,
    host: Annotated[bool, typer.Option("--host", help="Time this machine's CPU.")] = False,
    threads: Annotated[int | None, typer.Option(help="With --host.", show_default="1")] = None,
    plot: common.PlotFlag = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Write a system file for your own chip, from a table of times, a profile or this machine."""
    name = Path(out).stem
    of_profile = {"--profile": profile, "--precision": precision, "--shape": shape, "--dim": dim}
    if host:
        _refuse("--host", {"a file": source, "--graphs": graphs, "--base": base, **of_profile})
        calibration = hetemu.calibrate_host(1 if threads is None else threads, name=name)
    elif source is None:
        raise InputError("Give a CSV of timings, or MODEL --profile DEVICE=FILE, or --host.")
    elif profile:
        _refuse("--profile", {"--graphs": graphs, "--threads": threads})
        profiles, sizes = common.profiles_of(profile), common.sizes_of(shape, dim)
        calibration = hetemu.calibrate_profile(
            source, profiles, base, precision, name=name, **sizes
        )
    else:
        _refuse("A CSV of timings", {"--threads": threads, **of_profile})
        calibration = hetemu.calibrate(source, graphs, base, name=name)
    calibration.save(out)
    if plot:
        calibration.plot().save(plot)
    common.show(calibration, as_json, {"system": out, "chart": plot})


def _refuse(way: str, flags: dict[str, object]) -> None:
    for flag, value in flags.items():
        if value is not None:
            raise InputError(f"{way} does not go with {flag}. Leave one of them out.")
