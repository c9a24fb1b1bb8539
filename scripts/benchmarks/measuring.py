"""Timing commands in turns."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ENVDOCTOR = str(Path(sys.executable).with_name("envdoctor"))
UV = [sys.executable, "-m", "uv", "--quiet"]


class Measure(NamedTuple):
    seconds: float
    megabytes: float


class Bench(NamedTuple):
    python: str
    folder: Path
    rounds: int

    def compare(self, commands: Mapping[str, Sequence[str]]) -> dict[str, Measure]:
        """Medians. The commands take turns, so that a busy moment slows them all; the first round only warms up."""
        rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(self.rounds + 1)][1:]
        medians = {
            name: Measure(*map(statistics.median, zip(*(each[name] for each in rounds), strict=True)))
            for name in commands
        }
        for name, median in medians.items():
            print(f"  {name:<44}{median.seconds:7.2f} s{median.megabytes:7.0f} MB resident")
        return medians

    def check(self, *options: str) -> list[str]:
        return [ENVDOCTOR, "check", "--python", self.python, *options]


def build_environment(folder: Path, pins: Sequence[str]) -> str:
    """With its bytecode compiled. A `+cpu` torch comes from PIP_FIND_LINKS, or else from PyTorch's index."""
    links = os.environ.get("PIP_FIND_LINKS", "https://download.pytorch.org/whl/cpu/torch/")
    source = ["--find-links", links] if any("+cpu" in pin for pin in pins) else []
    subprocess.run([*UV, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*UV, "pip", "install", "--python", folder, "--compile-bytecode", *source, *pins], check=True)
    return str(folder / "bin/python")


def measure(command: Sequence[str]) -> Measure:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode not in (0, 1):
        sys.exit(f"{' '.join(command)} ended with {child.returncode}")
    return Measure(time.perf_counter() - start, usage.ru_maxrss / 1024)


def verdict(name: str, value: float, limit: float) -> bool:
    print(f"  {name}: {value:.2f} (goal: at most {limit:g}){'' if value <= limit else '  MISSED'}")
    return value <= limit
