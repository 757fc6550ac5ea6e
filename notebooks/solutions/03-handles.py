# Solutions to 03-handles.ipynb. Each takes the place of its exercise's cell.

# %% 3a
npu, cpu = (hetemu.simulate("resnet50", "teaching", devices=[name]) for name in ["npu", "cpu"])
pictures = (npu.startup_ms - cpu.startup_ms) / (cpu.latency_ms - npu.latency_ms)
check("3a", pictures)


# %% 3b
def start_warm(chip, blob):
    with chip.backend("npu") as backend, backend.device() as device:
        with device.context(blob) as context, context.graph("resnet50") as graph:
            return graph.execute()


check("3b", start_warm)
