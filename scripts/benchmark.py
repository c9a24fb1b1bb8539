"""envdoctor's time and memory beside plainer ways to do like work, printed as the table of docs/benchmarks.md.

It runs on Linux, and builds its environments with uv (7 GB). `drift` is a longer survey, which runs only by name.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.cases import SECTIONS
from benchmarks.drift import print_drift
from benchmarks.measuring import Bench, print_table


def main() -> None:
    names = [*SECTIONS, "drift"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(names)}")
    parser.add_argument("--environments", type=Path, metavar="DIR", help="keep them there, for the next run")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(names):
        parser.error(f"no section is named {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), Path(args.environments or folder).resolve())
        if timed := [SECTIONS[name] for name in args.sections or SECTIONS if name != "drift"]:
            print_table((case for section in timed for case in section(bench)), args.rounds, bench.folder)
        if "drift" in args.sections:
            print_drift(bench.folder)


if __name__ == "__main__":
    main()
