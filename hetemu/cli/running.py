"""`hetemu run` and `hetemu inspect`."""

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
    plan: Annotated[str | None, common.file_flag("--plan", "Replay a saved plan.")] = None,
    save_plan: Annotated[
        str | None, common.file_flag("--save-plan", "Save the plan, to edit.")
    ] = None,
    trace: common.TraceFlag = None,
    plot: common.PlotFlag = None,
    plot_memory: Annotated[
        str | None, common.file_flag("--plot-memory", "Draw the arenas.")
    ] = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Partition a model and simulate it. With --system all, rank the catalog's chips."""
    options, sizes = common.options_of(set_, objective), common.sizes_of(shape, dim)
    if system and system.strip().casefold() == "all":
        _refuse_for_all_systems(
            plan=plan, save_plan=save_plan, trace=trace, plot_memory=plot_memory
        )
        chips = hetemu.survey(model, None, strategy, devices, precision, options=options, **sizes)
        if plot:
            chips.plot().save(plot)
        common.show(chips, as_json, {"chart": plot})
        return
    result = hetemu.simulate(
        model, system, strategy, devices, precision, plan=plan, options=options, **sizes
    )
    if plot:
        result.gantt().save(plot)
    if plot_memory:
        result.plot_memory().save(plot_memory)
    if trace:
        result.save_trace(trace)
    if save_plan:
        result.save_plan(save_plan)
    saved = {"chart": plot, "arenas": plot_memory, "trace": trace, "plan": save_plan}
    common.show(result, as_json, saved)


def _refuse_for_all_systems(**flags: object) -> None:
    for name, value in flags.items():
        if value:
            raise InputError(f"--{name.replace('_', '-')} needs one system, not --system all.")


@app.command()
def inspect(
    model: common.Model,
    shape: common.ShapeFlag = None,
    dim: common.DimFlag = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Show what a model holds: inputs, ops, work and weights."""
    common.show(hetemu.inspect(model, **common.sizes_of(shape, dim)), as_json)
