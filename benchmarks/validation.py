"""The speed of `validate` on the whole table. Run: python benchmarks/validation.py"""

from pathlib import Path

from timing import best_s, verdict

import hetemu

MEASURED = Path(__file__).parents[1] / "measured"

if __name__ == "__main__":
    files = sorted((MEASURED / "graphs").glob("*.onnx"))
    loading_s = best_s(lambda: [hetemu.load(file) for file in files], 2)
    whole_s = best_s(lambda: hetemu.validate(MEASURED / "latency.csv", MEASURED / "graphs"), 1)
    print(f"loading {len(files)} graphs {loading_s:.1f} s, validating every row {whole_s:.1f} s")
    verdict("validate over loading the graphs", whole_s / loading_s, most=10)
