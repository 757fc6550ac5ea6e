"""A discrete-event emulator of chips that combine an NPU, a GPU and a CPU."""
