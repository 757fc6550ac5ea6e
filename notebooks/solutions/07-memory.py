# Solutions to 07-memory.ipynb. Each takes the place of its exercise's cell.

# %% 7a
peak_mb = max(1 + 4, 4 + 2, 4 + 2 + 3, 4 + 3 + 1)
check("7a", peak_mb)


# %% 7b
options = {"executor": "linear"}
check("7b", options)
