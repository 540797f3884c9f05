#!/usr/bin/env python3
"""Runs one task on a real NVIDIA card and compares gpufarm's readings with nvidia-smi's.

Needs gpufarm and nvidia-smi on PATH, an idle card, and nvcc unless a command is given.
Exits 1 if a reading is missing or differs by more than the tolerance.
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "heat"
MIB = 1 << 20


class Sample(NamedTuple):
    time: float
    watts: float
    busy_percent: float
    memory_mib: float


def output_of(*argv: str | Path) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def ask_smi(query: str) -> list[list[str]]:
    rows = output_of("nvidia-smi", query, "--format=csv,noheader,nounits").splitlines()
    return [row.split(", ") for row in rows if "N/A" not in row]


def sample_cards(samples: dict[str, list[Sample]]) -> None:
    memory_mib: dict[str, float] = defaultdict(float)
    for uuid, used in ask_smi("--query-compute-apps=gpu_uuid,used_memory"):
        memory_mib[uuid] += float(used)
    for uuid, watts, busy in ask_smi("--query-gpu=uuid,power.draw,utilization.gpu"):
        samples[uuid].append(Sample(time.time(), float(watts), float(busy), memory_mib[uuid]))


def run_and_sample(command: str, folder: Path) -> tuple[Any, list[Sample]]:
    """Returns the task's attempt, and what nvidia-smi saw on its card meanwhile."""
    tasks = folder / "tasks.txt"
    tasks.write_text(f"{command}\n")
    samples: dict[str, list[Sample]] = defaultdict(list)
    with subprocess.Popen(["gpufarm", "--quiet", tasks]) as farm:
        while farm.poll() is None:
            sample_cards(samples)
            time.sleep(0.1)
    if farm.returncode:
        subprocess.run(["gpufarm-report", "--failed", tasks], check=False)
        sys.exit("the task did not succeed")
    attempt = json.loads(output_of("gpufarm-report", "--json", tasks))["tasks"][0]["attempts"][0]
    start, end = attempt["start"], attempt["start"] + attempt["seconds"]
    return attempt, [s for s in samples[attempt["gpus"][0]] if start <= s.time <= end]


def compare(attempt: Any, samples: list[Sample], tolerance: float) -> bool:
    joules = sum(s.watts for s in samples) / len(samples) * attempt["seconds"]
    busy = sum(s.busy_percent for s in samples) / len(samples)
    memory = attempt["gpu_memory_bytes"]
    rows = [
        ("peak memory, MiB", memory and memory / MIB, max(s.memory_mib for s in samples)),
        ("energy, J", attempt["gpu_energy_joules"], joules),
        ("busy, %", attempt["gpu_busy_percent"], busy),
    ]
    print(f"{attempt['gpus'][0]}, {attempt['seconds']:.1f} s, {len(samples)} samples")
    print(f"{'':18}{'gpufarm':>10}{'nvidia-smi':>12}")
    agreed = True
    for name, ours, theirs in rows:
        close = ours is not None and abs(ours - theirs) <= tolerance * theirs
        shown = "missing" if ours is None else f"{ours:.0f}"
        print(f"{name:18}{shown:>10}{theirs:>12.0f}  {'agree' if close else 'DIFFER'}")
        agreed &= close
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="?", help="default: the heat example")
    parser.add_argument("--tolerance", type=float, default=0.1, help="a fraction; default 0.1")
    options = parser.parse_args()
    for program in ["gpufarm", "nvidia-smi"] + ([] if options.command else ["nvcc"]):
        if not shutil.which(program):
            parser.error(f"{program} is not on PATH")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not options.command:
            output_of("nvcc", "-O2", "-o", folder / "heat", EXAMPLE / "heat.cu")
        attempt, samples = run_and_sample(options.command or f"{folder}/heat 8192 50000", folder)
    if not samples:
        sys.exit("nvidia-smi gave no reading while the task ran; try a longer one")
    return 0 if compare(attempt, samples, options.tolerance) else 1


if __name__ == "__main__":
    sys.exit(main())
