"""`hetemu run` and `hetemu inspect`."""

from collections.abc import Callable, Mapping
from typing import Annotated

import typer

import hetemu
from hetemu.cli import common
from hetemu.defaults import STRATEGY
from opgraph.errors import InputError

app = typer.Typer()


@app.command()
def run(
    model: common.Model,
    system: common.SystemFlag = None,
    strategy: common.StrategyFlag = STRATEGY,
    devices: common.DevicesFlag = None,
    precision: common.PrecisionFlag = None,
    shape: common.ShapeFlag = None,
    dim: common.DimFlag = None,
    set_: common.SetFlag = None,
    objective: common.ObjectiveFlag = None,
    profile: common.ProfileFlag = None,
    plan: Annotated[str | None, common.file_flag("--plan", "Replay a saved plan.")] = None,
    save_plan: Annotated[
        str | None, common.file_flag("--save-plan", "Save the plan, to edit.")
    ] = None,
    save_nodes: Annotated[
        str | None,
        common.file_flag("--save-nodes", "Save the plan for ExecuTorch or ONNX Runtime."),
    ] = None,
    save_segments: Annotated[
        str | None, typer.Option(metavar="DIR", help="Save one ONNX file for each segment.")
    ] = None,
    report: common.ReportFlag = None,
    trace: common.TraceFlag = None,
    plot: common.PlotFlag = None,
    plot_memory: Annotated[
        str | None, common.file_flag("--plot-memory", "Draw the arenas.")
    ] = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Partition a model and simulate it. With --system all, rank the catalog's chips."""
    options, sizes = common.options_of(set_, objective), common.sizes_of(shape, dim)
    files = {
        "--plot-memory": plot_memory,
        "--trace": trace,
        "--save-plan": save_plan,
        "--save-nodes": save_nodes,
        "--save-segments": save_segments,
        "--report": report,
    }
    profiles = common.profiles_of(profile)
    common.refuse_overwriting([model, system, *profiles.values()], {"--plot": plot, **files})
    if system and system.strip().casefold() == "all":
        _refuse_for_all_systems({"--plan": plan, "--profile": profile, **files})
        chips = hetemu.survey(model, None, strategy, devices, precision, options=options, **sizes)
        if plot:
            chips.plot().save(plot)
        common.show(chips, as_json, {"chart": plot})
        return
    result = hetemu.simulate(
        model, system, strategy, devices, precision, plan=plan, options=options,
        profiles=profiles, **sizes,
    )  # fmt: skip
    common.show(result, as_json, _save(result, {"--plot": plot, **files}))


def _save(result: "hetemu.Run", files: Mapping[str, str | None]) -> dict[str, str | None]:
    """Write the file of each flag that names one, and say what each is."""
    writers: dict[str, tuple[str, Callable[[str], object]]] = {
        "--plot": ("chart", lambda path: result.gantt().save(path)),
        "--plot-memory": ("arenas", lambda path: result.plot_memory().save(path)),
        "--trace": ("trace", result.save_trace),
        "--save-plan": ("plan", result.save_plan),
        "--save-nodes": ("node lists", result.save_node_lists),
        "--save-segments": ("segments in", result.save_segments),
        "--report": ("report", result.save_report),
    }
    for flag, path in files.items():
        if path:
            writers[flag][1](path)
    return {writers[flag][0]: path for flag, path in files.items()}


def _refuse_for_all_systems(flags: Mapping[str, object]) -> None:
    for flag, value in flags.items():
        if value:
            raise InputError(f"{flag} needs one system, not --system all.")


@app.command()
def inspect(
    model: common.Model,
    shape: common.ShapeFlag = None,
    dim: common.DimFlag = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Show what a model holds: inputs, ops, work and weights."""
    common.show(hetemu.inspect(model, **common.sizes_of(shape, dim)), as_json)
