# Solutions to 02-roofline.ipynb. Each takes the place of its exercise's cell.

# %% 2a
ridge_macs_per_byte = 5000 / 50
check("2a", ridge_macs_per_byte)


# %% 2b
channels = 7 * 32
check("2b", channels)
