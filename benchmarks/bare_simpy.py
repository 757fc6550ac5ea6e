"""The peer: a plan in plain simpy, with one process for each task and each transfer."""

from collections.abc import Generator
from typing import Any

import simpy

import hetemu

Steps = Generator[simpy.Event, Any, None]


def bare_makespan_ms(problem: hetemu.Problem, plan: hetemu.Plan) -> float:
    env = simpy.Environment()
    resources = [simpy.Resource(env) for _ in problem.devices]
    device_of = {problem.op_index[op]: problem.devices.index(d) for op, d in plan.placement.items()}
    done = [env.event() for _ in problem.ops]
    spans = []

    def transfer(tensor: int, producer: int, device: int) -> Steps:
        yield done[producer]
        start_ms = env.now
        yield env.timeout(problem.crossing_ms[tensor, device_of[producer], device])
        spans.append((tensor, start_ms, env.now))

    def task(op: int, device: int, previous: list[simpy.Event]) -> Steps:
        inputs = ((t, problem.tensors[t].producer) for t in problem.reads[op])
        arrivals = [
            done[producer]
            if device_of[producer] == device
            else env.process(transfer(t, producer, device))
            for t, producer in inputs
            if producer >= 0
        ]
        yield env.all_of(arrivals + previous)
        with resources[device].request() as turn:
            yield turn
            start_ms = env.now
            yield env.timeout(problem.times[op][device])
        spans.append((op, start_ms, env.now))
        done[op].succeed()

    last: dict[int, list[simpy.Event]] = {}
    for op, device in device_of.items():
        env.process(task(op, device, last.get(device, [])))
        last[device] = [done[op]]
    env.run()
    return env.now
