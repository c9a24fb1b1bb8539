"""Time and memory of envdoctor beside the things that people run today, as ratios from one run.

    python scripts/benchmark.py [--python P] [--rounds N] [SECTION...]

Without --python it builds, with uv, torch 2.5.1 and torchvision 0.20.1 with their bytecode compiled (5 GB).
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.check import imports, packages, speed
from benchmarks.diff import diff
from benchmarks.explain import explain
from benchmarks.locks import locks
from benchmarks.measuring import Bench, build_environment
from benchmarks.scan import scan
from benchmarks.trials import trials

PINS = ["torch==2.5.1", "torchvision==0.20.1", "numpy==2.4.6", "setuptools==84.2.1", "pip"]
SECTIONS = {section.__name__: section for section in (speed, imports, packages, explain, locks, scan, diff, trials)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--python", help="an interpreter that has torch, torchvision and pip")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no section is named {min(unknown)}")
    held = []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.python or build_environment(Path(folder, "venv"), PINS), Path(folder), args.rounds)
        for name in args.sections or SECTIONS:
            print(name)
            held += SECTIONS[name](bench)
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
