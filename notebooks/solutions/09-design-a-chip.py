# Solutions to 09-design-a-chip.ipynb. Each takes the place of its exercise's cell.

# %% 9a
class Aligned(hetemu.Backend):
    def why_unsupported(self, node):
        if node.type == "Conv" and node.work.geometry.out_channels % 8:
            return "A convolution needs a multiple of 8 output channels."
        return None


check("9a", Aligned)


# %% 9b
rows = calibration.rows.set_index("model")
network = (rows.held_out_ms / rows.latency_ms - 1).abs().idxmax()
check("9b", network, calibration)
