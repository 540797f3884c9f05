"""The benchmarks are run on compute nodes, whose Python has none of the tests' packages."""

import sys

from harness import ROOT


def test_the_benchmarks_need_only_the_standard_library(farm):
    bench = ROOT / "tests/bench/bench.py"
    result = farm.call(sys.executable, "-S", bench, "cpu-sweep", "--python", "false")
    assert "false lacks torch" in result.stdout
