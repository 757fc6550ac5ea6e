import networkx as nx
import numpy as np
import pytest

from opgraph.errors import InputError
from scheduler.generate import SHAPES, generate


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ops", [1, 2, 3, 50])
def test_ops_are_in_topological_order_and_the_seed_decides(shape, ops):
    problem, again = (generate(shape, ops, seed=4) for _ in range(2))
    assert len(problem.ops) == ops
    assert all(tensor.producer < tensor.consumers[0] < ops for tensor in problem.tensors)
    assert len({tensor.name for tensor in problem.tensors}) == len(problem.tensors)
    assert (problem.tensors, problem.times) == (again.tensors, again.times)


def test_the_shapes_are_what_they_say():
    assert [len(layer) for layer in nx.topological_generations(generate(ops=100).dag)] == [10] * 10
    for shape in "fork-join", "series-parallel":
        dag = generate(shape, 60).dag
        assert len(nx.descendants(dag, "T1")) == len(nx.ancestors(dag, "T60")) == 59


def test_the_ratios_are_what_they_say():
    problem = generate(ops=2000, communication=2, heterogeneity=0, unsupported=0.25)
    on_last_ms = problem.times_ms[:, -1]
    assert problem.crossing_ms[:, 0, 1].mean() / on_last_ms.mean() == pytest.approx(2, rel=0.05)
    assert np.isinf(problem.times_ms[:, 0]).mean() == pytest.approx(0.25, abs=0.03)
    assert (problem.times_ms.min(axis=1) == on_last_ms).all()
    with pytest.raises(InputError, match="ops is 0"):
        generate(ops=0)
