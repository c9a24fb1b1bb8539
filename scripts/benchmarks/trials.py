"""`fix --trial` on real environments whose dependencies have drifted. Run it twice for a warm package cache."""

import json
import shlex
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measuring import ENVDOCTOR, Bench, build_environment, verdict
from envdoctor.toml import parse_toml


class Searched(NamedTuple):
    is_repaired: bool
    trials: int
    seconds: float
    moved: int


def trials(bench: Bench) -> list[bool]:
    searches = []
    for name, case in parse_toml(Path(__file__).with_name("drift.toml").read_text()).items():
        searches.append(found := _search(bench.folder / name, case))
        outcome = f"moves {found.moved}" if found.is_repaired else "not repaired"
        by_date = case.get("moved_by_date", "no repair")
        print(f"  {name:<26}{found.trials:3} trials{found.seconds:5.0f} s  {outcome} (by date: {by_date})", flush=True)
    return [
        verdict("share not repaired", statistics.mean(not each.is_repaired for each in searches), 0.1),
        verdict("median of trials", statistics.median(each.trials for each in searches), 8),
        verdict("median of seconds", statistics.median(each.seconds for each in searches), 90),
    ]


def _search(folder: Path, case: dict[str, Any]) -> Searched:
    python = build_environment(folder, case["packages"].split())
    keep = [word for name in case["keep"] for word in ("--keep", name)]
    command = [ENVDOCTOR, "fix", "--trial", "--python", python, "--format", "json", *keep]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    before = _installed(folder)
    for line in json.loads(done.stdout)["commands"]:
        subprocess.run(shlex.split(line), capture_output=True, check=True)
    imported = subprocess.run([python, "-c", f"import {case['module']}"], capture_output=True, check=False)
    moved = len(before - _installed(folder))
    shutil.rmtree(folder)
    return Searched(imported.returncode == 0, done.stderr.count("envdoctor: trial "), seconds, moved)


def _installed(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("lib/*/site-packages/*.dist-info")}
