#!/usr/bin/env python3
"""Runs gpufarm and its peers in turn on the same work, and prints the ratios.

Use it on a quiet machine, after 'make check'. Peers that are not installed are left out.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "e2e"))

import cards  # noqa: E402
import dispatch  # noqa: E402
import inputs  # noqa: E402
import scale  # noqa: E402
import sweeps  # noqa: E402

SECTIONS = {
    "rates": dispatch.rates,
    "ranks": dispatch.ranks,
    "gaps": dispatch.gaps,
    "overheads": dispatch.overheads,
    "slow-disk": dispatch.slow_disk,
    "million": scale.million,
    "inputs": inputs.inputs,
    "crowd": scale.crowd,
    "paths": scale.paths,
    "uneven": sweeps.uneven,
    "cpu-sweep": sweeps.cpu_sweep,
    "long-runs": sweeps.long_runs,
}
ON_REQUEST = {
    "ten-million": scale.ten_million,
    "gpu-sweep": cards.sweep,
    "gpu-long-runs": cards.long_runs,
    "gpu-warm": cards.warm_starts,
}


def main():
    everything = {**SECTIONS, **ON_REQUEST}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        help=f"from: {' '.join(everything)}; by default all but {', '.join(ON_REQUEST)}",
    )
    parser.add_argument("--python", default="python3", help="one that has torch and torchvision")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(everything):
        parser.error(f"no such section: {' '.join(unknown)}")
    sweeps.PYTHON = arguments.python
    for name in arguments.sections or SECTIONS:
        print(f"\n== {name}: {everything[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory(prefix="gpufarm-bench") as folder:
            os.chdir(folder)
            everything[name]()


if __name__ == "__main__":
    main()
