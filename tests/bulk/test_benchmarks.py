"""Only that the benchmarks still run. Their figures are no test's business."""

import sys
from pathlib import Path


def test_scenarios_run_and_print_tables(ai):
    scenarios = ["send", "completion", "library", "long-chat", "big-store", "tool", "bulk", "fewer-requests", "watch"]
    root = Path(__file__).parents[2]
    ran = ai.sh(f"cd '{root}' && '{sys.executable}' -m benchmarks --no-peers --effort 0.005 {' '.join(scenarios)}")
    assert ran.out.count("\n| --- |") == len(scenarios) + 2 and "| ai-map | 8 of 8 |" in ran.out
