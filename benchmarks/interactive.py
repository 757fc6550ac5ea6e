"""What a user waits for. Run: python benchmarks/interactive.py"""

from itertools import cycle

from timing import best_s, verdict

import hetemu


def explaining() -> None:
    ratios = {}
    for model in hetemu.listing("models").names:
        simulate_s = best_s(lambda model=model: hetemu.simulate(model), 2)
        ratios[model] = best_s(lambda model=model: hetemu.explain(model).to_dict(), 1) / simulate_s
    worst = max(ratios, key=ratios.__getitem__)
    verdict(f"explain over simulate, at worst ({worst})", ratios[worst], most=20)


def exploring() -> None:
    for model in ("mobilenet_v2", "resnet50", "vit"):
        control, values = hetemu.explore(model).controls["precision"], cycle(["int8", "fp16"])
        redraw_s = best_s(lambda control=control, to=values: setattr(control, "value", next(to)))
        verdict(f"explore redraws {model}, in s", redraw_s, most=0.5)


if __name__ == "__main__":
    explaining()
    exploring()
