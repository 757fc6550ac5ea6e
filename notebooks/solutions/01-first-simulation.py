# Solutions to 01-first-simulation.ipynb. Each takes the place of its exercise's cell.

# %% 1a
ops = run.ops
conv_share = ops[ops.type == "Conv"].time_ms.sum() / ops.time_ms.sum()
check("1a", conv_share)


# %% 1b
small = hetemu.simulate("mobilenet_v2", devices=["npu"])
large = hetemu.simulate("resnet50", devices=["npu"])
times_faster = large.latency_ms / small.latency_ms
check("1b", times_faster)
