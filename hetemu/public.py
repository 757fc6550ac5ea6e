"""Every public name. What is not listed here may change in any release."""

from devices.backend import Backend
from devices.catalog import load_system, save_system
from devices.problem import Problem
from devices.registry import register_backend
from devices.system import System
from hetemu.api import partition, problem, simulate
from hetemu.inspection import inspect
from hetemu.listings import listing
from hetemu.live_chip import Chip
from hetemu.result import Run
from hetemu.scenarios.playback import Playback
from hetemu.scenarios.playing import play
from hetemu.scenarios.spec import Scenario, Stream
from hetemu.studies.compare import compare
from hetemu.studies.comparison import Comparison
from hetemu.studies.explain import Explanation, explain
from hetemu.studies.survey import Survey, survey
from opgraph.builder import Builder
from opgraph.errors import DeviceError, Error, InputError, PlanError
from opgraph.graph import Graph
from opgraph.load import load
from scheduler.evaluate import evaluate
from scheduler.plan import Plan, Segment

__all__ = [
    "Backend",
    "Builder",
    "Chip",
    "Comparison",
    "DeviceError",
    "Error",
    "Explanation",
    "Graph",
    "InputError",
    "Plan",
    "PlanError",
    "Playback",
    "Problem",
    "Run",
    "Scenario",
    "Segment",
    "Stream",
    "Survey",
    "System",
    "compare",
    "evaluate",
    "explain",
    "inspect",
    "listing",
    "load",
    "load_system",
    "partition",
    "play",
    "problem",
    "register_backend",
    "save_system",
    "simulate",
    "survey",
]
