"""`play`: a scenario from its source to its Playback."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from rich.console import Console
from rich.progress import Progress

from emulator.streams.player import Player
from hetemu.case import SystemLike
from hetemu.options import flat_options
from hetemu.scenarios.file import find_scenario, read_scenario
from hetemu.scenarios.playback import Playback
from hetemu.scenarios.script import make_script
from hetemu.scenarios.spec import Scenario
from opgraph.errors import Error, InputError
from opgraph.files import PathLike

QUIET_S = 2.0


def play(
    scenario: Scenario | Mapping[str, Any] | PathLike,
    *,
    system: SystemLike = None,
    options: Mapping[str, Any] | None = None,
    root: PathLike | None = None,
    progress: bool = True,
    **changes: Any,
) -> Playback:
    """Play a Scenario, a dict of its keys, a TOML file, or an example by name.

    `system`, `options` and any other of the scenario's own keys, such as `duration_s`, `seed` or
    `policy`, replace those that it gives. A file may name only files under `root`, by default its
    own folder. A run that takes more than a moment shows its `progress`.
    """
    name, place = "scenario", ""
    if isinstance(scenario, str | os.PathLike):
        path = find_scenario(scenario)
        scenario, name, place = read_scenario(path, root), path.stem, f"{path}: "
    elif isinstance(scenario, Mapping):
        scenario = Scenario(**{str(key): value for key, value in scenario.items()})
    elif not isinstance(scenario, Scenario):
        raise InputError(f"Cannot play a {type(scenario).__name__}. Give a Scenario or a path.")
    changes["system"] = scenario.system if system is None else system
    changes["options"] = flat_options(scenario.options) | flat_options(options or {})
    scenario = Scenario(**{**dict(scenario), **changes})
    try:
        script, warnings = make_script(scenario)
        player = Player(script)
        _play_showing_progress(player) if progress else player.play()
    except Error as error:
        raise type(error)(f"{place}{error}") from error.__cause__
    return Playback(name, player, warnings)


def _play_showing_progress(player: Player) -> None:
    bar = Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task("Playing", total=player.script.duration_ms)
    show_at_s = time.monotonic() + QUIET_S
    with ExitStack() as stack:

        def advance(at_ms: float) -> None:
            if time.monotonic() > show_at_s:
                if not bar.live.is_started:
                    stack.enter_context(bar)
                bar.update(task, completed=at_ms)

        player.play(advance)
