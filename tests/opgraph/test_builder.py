import pytest

import hetemu
from hetemu import Builder, InputError, load
from tests.opgraph.support import output_shapes, random_inputs, session, small_cnn, types

SMALL = {
    "layers": 2, "width": 64, "heads": 4, "kv_heads": 2, "feed_forward": 96, "vocabulary": 100,
}  # fmt: skip
LAYER_WEIGHTS = 2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 96


def test_a_graph_written_by_hand_does_the_work_of_its_onnx_twin():
    net = Builder("cnn")
    wide = net.conv(net.conv(net.input("x", (1, 3, 4, 4)), 4, activation="ReLU"), 16)
    pooled = net.pool(net.add(wide, net.op("sigmoid", wide)))
    graph, twin = net.build(net.dense(net.reshape(pooled, (1, -1)), 10)), load(small_cnn())
    assert types(graph) == types(twin)
    assert [op.work for op in graph.ops] == [op.work for op in twin.ops]
    assert graph.weight_bytes == twin.weight_bytes + 4 * (4 + 16 + 10)  # the biases
    assert hetemu.simulate(graph).latency_ms > 0


def test_a_graph_written_by_hand_runs_in_onnx_runtime():
    net = Builder()
    features = net.conv(net.input("x", (1, 3, 8, 8)), 4, stride=2, activation="relu6")
    net.softmax(net.dense(net.reshape(net.op("ReduceMean", features, [2, 3]), (1, -1)), 5))
    graph = net.build()
    (shares,) = session(net.to_onnx()).run(None, random_inputs(graph))
    assert (shares.shape, shares.sum()) == ((1, 5), pytest.approx(1))
    assert [op.work for op in load(net.to_onnx()).ops] == [op.work for op in graph.ops]


def test_each_layer_knows_its_shape_at_once():
    net = Builder()
    image = net.input("image", (1, 8, 15, 15), "float16")
    assert net.depthwise(image, 3, 2).shape == (1, 8, 8, 8)
    assert net.conv(image, 4, (1, 3), padding="valid", dilation=2).shape == (1, 4, 15, 11)
    assert net.pool(image, 3, 2, 1).shape == (1, 8, 8, 8)
    assert net.concat([image, image]).shape == (1, 16, 15, 15)
    assert net.transpose(image, (0, 2, 3, 1)).shape == (1, 15, 15, 8)
    words = net.gather(net.weight((99, 6), "fp16"), net.input("ids", (5, 1), "int64"))
    assert net.lstm(words, 7).shape == (5, 1, 7)
    graph = net.build()
    assert (len(graph.outputs), graph.precision) == (6, "fp16")
    assert graph.macs == 8 * 64 * 9 + 4 * 165 * 24 + 5 * 4 * 7 * (6 + 7)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net, x: net.conv(x, 8, groups=2), "groups=2 must divide"),
        (lambda net, x: net.conv(x, 8.0), "channels needs a whole number"),
        (lambda net, x: net.conv(x, 8, activation="rellu"), "Did you mean 'Relu'"),
        (lambda net, x: net.conv(x, 8, 9, padding="valid"), "input is too small"),
        (lambda net, x: net.add(x, net.conv(x, 8)), r"Add 'add'.*\[1, 3, 4, 4\], \[1, 8, 4, 4\]"),
        (lambda net, x: net.reshape(x, (5, 5)), "cannot reshape"),
        (lambda net, x: net.op("Softmax", x, axes=1), "Did you mean 'axis'"),
        (lambda net, x: net.relu("x"), "Expected a tensor"),
        (lambda net, x: Builder().relu(x), "from another Builder"),
        (lambda net, x: net.build(), "has no ops"),
    ],
)
def test_a_mistake_is_named_on_its_own_line(mistake, message):
    net = Builder()
    with pytest.raises(InputError, match=message):
        mistake(net, net.input("x", (1, 3, 4, 4)))


@pytest.mark.parametrize(("tokens", "past"), [(1, 0), (1, 50), (8, 0), (8, 50)])
def test_the_decoder_is_worked_on_paper(tokens, past):
    graph = load("decoder", dims=SMALL | {"tokens": tokens, "past": past})
    attention = 2 * 64 * (past + tokens)
    assert graph.macs == 2 * tokens * (LAYER_WEIGHTS + attention) + 64 * 100
    assert output_shapes(graph) == [(1, 1, 100)]


def test_the_decoder_holds_int4_weights_and_an_fp16_cache():
    empty, full = (load("decoder", dims=SMALL | {"past": past}) for past in (0, 1000))
    assert empty.weight_bytes == pytest.approx((2 * LAYER_WEIGHTS + 2 * 6400) / 2, rel=0.03)
    assert full.weight_bytes - empty.weight_bytes == pytest.approx(2 * 2 * 1000 * 32 * 2, abs=64)


@pytest.mark.parametrize(
    ("dims", "message"),
    [({"heads": 5}, "multiple"), ({"tokens": 0}, "1 or more"), ({"token": 4}, "mean 'tokens'")],
)
def test_a_decoder_that_cannot_be_built(dims, message):
    with pytest.raises(InputError, match=message):
        load("decoder", dims=dims)
