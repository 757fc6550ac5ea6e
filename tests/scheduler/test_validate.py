import pytest

from devices.problem import DeviceTerms, Weight
from opgraph.errors import PlanError
from scheduler.plan import Plan, Segment
from scheduler.validate import validate
from tests.scheduler.problems import delegated


def plan(text):
    """Segments are written as "npu:A,B cpu:U"."""
    parts = (part.split(":") for part in text.split())
    return Plan(Segment(device, filter(None, ops.split(","))) for device, ops in parts)


def chain(**changes):
    return delegated("A U B", "A>U U>B", **changes)


def test_segments_are_sorted_across_devices_but_never_within_one():
    assert validate(chain(), plan("NPU:A npu:B npu: cpu:U")) == [(0, [0]), (1, [1]), (0, [2])]
    assert validate(chain(), plan("cpu:B,U,A")) == [(1, [0, 1, 2])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("npu:A,U,B", r"'U'.* on npu, which cannot run it: the table gives no time.*runs on: cpu"),
        ("cpu:A,U", r"no device to op 'B'"),
        ("npu:A cpu:A,U,B", r"'A'.* twice, on npu and on cpu"),
        ("cpu:A,U,B,Z", r"unknown op 'Z' on cpu"),
        ("nppu:A cpu:U,B", r"op 'A'. Unknown device 'nppu'. Did you mean 'npu'"),
        ("npu:A,B cpu:U", r"cycle: op 'B'.* on npu needs 'U' on cpu"),
        ("cpu:U cpu:A,B", r"cycle: op 'U'.* on cpu needs 'A' on cpu"),
        ("npu:B cpu:U npu:A", r"cycle: op '[BU]'"),
    ],
)
def test_a_fault_names_the_op_and_the_device(text, message):
    with pytest.raises(PlanError, match=message):
        validate(chain(), plan(text))


def test_capacity_counts_a_shared_weight_once_and_may_be_filled_exactly():
    def problem(capacity_bytes):
        weights = Weight("shared", (0, 2), (60, 240)), Weight("own", (2,), (40, 160))
        return chain(terms=(DeviceTerms(0, capacity_bytes), DeviceTerms()), weights=weights)

    assert len(validate(problem(100), plan("npu:A cpu:U npu:B"))) == 3
    with pytest.raises(PlanError, match=r"'B'.* does not fit on npu.* 100 bytes.* holds 99"):
        validate(problem(99), plan("npu:A cpu:U npu:B"))


def test_a_colocated_group_cannot_be_split():
    with pytest.raises(PlanError, match=r"'B'.* on cpu, but must share a device with 'A'"):
        validate(chain(colocated=((0, 2),)), plan("npu:A cpu:U,B"))
