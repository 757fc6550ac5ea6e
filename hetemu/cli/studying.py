"""`hetemu compare`, `hetemu explain` and `hetemu diff`."""

from typing import Annotated

import typer

import hetemu
from hetemu.cli import common
from hetemu.defaults import STRATEGY

app = typer.Typer()


@app.command()
def compare(
    model: common.Model,
    system: common.SystemFlag = None,
    strategies: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C", help="The strategies to rank.", show_default="all quick ones"
        ),
    ] = None,
    strategy: Annotated[
        list[str] | None, typer.Option(help="One more to rank: a name, or file.py:function.")
    ] = None,
    devices: common.DevicesFlag = None,
    precision: common.PrecisionFlag = None,
    shape: common.ShapeFlag = None,
    dim: common.DimFlag = None,
    set_: common.SetFlag = None,
    objective: common.ObjectiveFlag = None,
    plot: common.PlotFlag = None,
    plot_gantt: Annotated[
        str | None, common.file_flag("--plot-gantt", "Draw the best plans' timelines.")
    ] = None,
    plot_front: Annotated[
        str | None, common.file_flag("--plot-front", "Draw energy against latency.")
    ] = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Rank strategies on one model, against the lower bound."""
    options, sizes = common.options_of(set_, objective), common.sizes_of(shape, dim)
    result = hetemu.compare(
        model, system, strategies, devices, precision, add=strategy, options=options, **sizes
    )
    if plot:
        result.plot().save(plot)
    if plot_gantt:
        result.gantt().save(plot_gantt)
    if plot_front:
        result.plot_front().save(plot_front)
    common.show(result, as_json, {"chart": plot, "timelines": plot_gantt, "front": plot_front})


@app.command()
def explain(
    model: common.Model,
    system: common.SystemFlag = None,
    strategy: common.StrategyFlag = STRATEGY,
    devices: common.DevicesFlag = None,
    precision: common.PrecisionFlag = None,
    shape: common.ShapeFlag = None,
    dim: common.DimFlag = None,
    set_: common.SetFlag = None,
    plot: common.PlotFlag = None,
    report: common.ReportFlag = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Say what falls off the NPU, where the time goes, and what would help."""
    options, sizes = common.options_of(set_), common.sizes_of(shape, dim)
    common.refuse_overwriting([model, system], {"--plot": plot, "--report": report})
    result = hetemu.explain(model, system, strategy, devices, precision, options=options, **sizes)
    if plot:
        result.roofline().save(plot)
    if report:
        result.save_report(report)
    common.show(result, as_json, {"roofline": plot, "report": report})


@app.command()
def diff(
    before: Annotated[str, typer.Argument(help="A model, or a file that `run --json` wrote.")],
    after: Annotated[str, typer.Argument(help="Another.")],
    system: common.SystemFlag = None,
    strategy: common.StrategyFlag = STRATEGY,
    devices: common.DevicesFlag = None,
    precision: common.PrecisionFlag = None,
    shape: common.ShapeFlag = None,
    dim: common.DimFlag = None,
    set_: common.SetFlag = None,
    plot: common.PlotFlag = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Set two models or two saved runs side by side."""
    options, sizes = common.options_of(set_), common.sizes_of(shape, dim)
    result = hetemu.diff(
        before, after, system, strategy, devices, precision, options=options, **sizes
    )
    if plot:
        result.gantt().save(plot)
    common.show(result, as_json, {"chart": plot})
