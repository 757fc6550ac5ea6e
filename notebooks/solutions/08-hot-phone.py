# Solutions to 08-hot-phone.ipynb. Each takes the place of its exercise's cell.

# %% 8a
tokens_per_s = 50e9 / hetemu.load("decoder").weight_bytes
check("8a", tokens_per_s)


# %% 8b
generate = talk | {"prefill_devices": ["gpu", "cpu"], "decode_devices": ["npu", "cpu"]}
check("8b", generate)
