"""`hetemu run` and `hetemu inspect`."""

from typing import Annotated

import typer

import hetemu
from hetemu.cli import common
from hetemu.defaults import STRATEGY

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
    """Partition a model and simulate it."""
    options, sizes = common.options_of(set_, objective), common.sizes_of(shape, dim)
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


@app.command()
def inspect(
    model: common.Model,
    shape: common.ShapeFlag = None,
    dim: common.DimFlag = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Show what a model holds: inputs, ops, work and weights."""
    common.show(hetemu.inspect(model, **common.sizes_of(shape, dim)), as_json)
