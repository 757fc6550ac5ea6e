# Solutions to 05-heft.ipynb. Each takes the place of its exercise's cell.

# %% 5a
def rank(task):
    onward = [time + rank(child) for parent, child, time in edges if parent == task]
    return sum(tasks[task]) / len(tasks[task]) + max(onward, default=0)


check("5a", rank)


# %% 5b
trap = {
    "devices": ["P1", "P2"],
    "tasks": {"A": [1, 2], "B": [100, 1]},
    "edges": [["A", "B", 50]],
}
check("5b", trap)
