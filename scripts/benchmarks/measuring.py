"""Environments to examine, and commands that are timed in turns."""

import os
import shlex
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

ENVDOCTOR = str(Path(sys.executable).with_name("envdoctor"))
UV = [find_uv_bin(), "--quiet"]
TIMED = [sys.executable, "-I", "-S", str(Path(__file__).with_name("timed.py"))]
Command = Sequence[object]


class Case(NamedTuple):
    work: str
    command: Command
    # Words of its output which show that it did the work.
    says: str
    beside: str
    baseline: Command
    # The same command on ten times the input.
    tenfold: Command = ()


class Measure(NamedTuple):
    seconds: float
    megabytes: float


class Bench(NamedTuple):
    folder: Path
    environments: Path

    def python_with(self, name: str, pins: Sequence[str]) -> Path:
        folder = self.environments / name
        if not (folder / "built").exists():
            build_environment(folder, pins)
            (folder / "built").touch()
        return folder / "bin/python"


def build_environment(folder: Path, pins: Sequence[str]) -> None:
    """With its bytecode compiled. A `+cpu` torch comes from PIP_FIND_LINKS, or else from PyTorch's index."""
    links = os.environ.get("PIP_FIND_LINKS", "https://download.pytorch.org/whl/cpu/torch/")
    source = ["--find-links", links] if any("+cpu" in pin for pin in pins) else []
    subprocess.run([*UV, "venv", "--clear", "--python", sys.executable, folder], check=True)
    subprocess.run([*UV, "pip", "install", "--python", folder, "--compile-bytecode", *source, *pins], check=True)


def print_table(cases: Iterable[Case], rounds: int, folder: Path) -> None:
    print("| Work | Seconds | MB | Beside | Its MB | Ratio of times | Tenfold: time | Tenfold: MB |")
    print("|---|---:|---:|---|---:|---:|---:|---:|")
    for case in cases:
        commands = [(case.baseline, None), (case.command, case.says), (case.tenfold, case.says)]
        # In turns, so that a busy moment slows them all.
        turns = [[measure(command, says, folder) for command, says in commands if command] for _ in range(rounds)]
        baseline, own, *tenfold = map(_median, zip(*turns, strict=True))
        cells = [case.work, f"{own.seconds:.2f}", f"{own.megabytes:.0f}", case.beside, f"{baseline.megabytes:.0f}"]
        cells.append(f"{own.seconds / baseline.seconds:.2f}")
        cells += [f"{tenfold[0].seconds / own.seconds:.1f}", f"{tenfold[0].megabytes:.0f}"] if tenfold else ["", ""]
        print(f"| {' | '.join(cells)} |", flush=True)


def _median(measures: Sequence[Measure]) -> Measure:
    return Measure(*map(statistics.median, zip(*measures, strict=True)))


def measure(command: Command, says: str | None, folder: Path) -> Measure:
    """A baseline must succeed. envdoctor may find a fault, but must say what is expected of it."""
    words, env, figures = list(map(str, command)), os.environ | {"HF_HUB_OFFLINE": "1"}, folder / "figures"
    done = subprocess.run([*TIMED, figures, *words], cwd=folder, env=env, capture_output=True, text=True)
    text = done.stdout + done.stderr
    did_the_work = done.returncode == 0 if says is None else done.returncode in (0, 1, 3) and says in text
    if not did_the_work:
        sys.exit(f"{shlex.join(words)} ended with {done.returncode}, and said:\n{text[-3000:]}")
    return Measure(*map(float, figures.read_text().split()))
