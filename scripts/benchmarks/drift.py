"""`fix --trial` on real environments whose dependencies have drifted, beside going back to an earlier date."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

from benchmarks.measuring import ENVDOCTOR, build_environment
from envdoctor.toml import parse_toml

DRIFTED = parse_toml(Path(__file__).with_name("drift.toml").read_text())


def print_drift(scratch: Path) -> None:
    print("| Case | Trials | Packages moved | Moved by date |\n|---|---:|---:|---:|")
    for name, case in DRIFTED.items():
        folder = scratch / name
        build_environment(folder, case["packages"].split())
        python, before = str(folder / "bin/python"), _installed(folder)
        keep = [f"--keep={each}" for each in case["keep"]]
        command = [ENVDOCTOR, "fix", "--trial", "--python", python, "--format", "json", *keep]
        searched = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        for line in json.loads(searched.stdout)["commands"]:
            subprocess.run(shlex.split(line), cwd=folder, capture_output=True, check=True)
        imported = subprocess.run([python, "-c", f"import {case['module']}"], capture_output=True)
        moved = "no repair" if imported.returncode else len(before - _installed(folder))
        trials = searched.stderr.count("envdoctor: trial ")
        print(f"| {name} | {trials} | {moved} | {case.get('moved_by_date', 'no repair')} |", flush=True)
        shutil.rmtree(folder)


def _installed(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("lib/*/site-packages/*.dist-info")}
