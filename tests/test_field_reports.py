from pathlib import Path

import pytest

from tests.field_reports import REPORTS, is_similar, row

MISSES = {"The largest partition is not the best", "One op left on the CPU dominates"}


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report.effect)
def test_a_reported_effect_shows_and_the_manual_gives_its_ratio(report):
    ratio = report.simulate()
    assert ratio > 1.05
    assert is_similar(report, ratio) == (report.effect not in MISSES)
    manual = Path(__file__).parents[1] / "docs" / "accuracy.md"
    assert row(report, ratio) in manual.read_text(encoding="utf-8")
