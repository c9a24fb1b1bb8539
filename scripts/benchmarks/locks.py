"""`check --lock` on each form of a lock of torch 2.14.1."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.measuring import ENVDOCTOR, UV, Bench, verdict

FILES = Path(__file__).parents[2] / "tests/locks/files"
MACHINES = {("H100", "580"): 0, ("V100", "580"): 1, ("H100", "535"): 1}


def locks(bench: Bench) -> list[bool]:
    project = Path(shutil.copytree(FILES / "uv", bench.folder / "locks"))
    for name in ("pylock.toml", "requirements.txt"):
        export = ["export", "--frozen", "--python", sys.executable, "--format", name, "--output-file", name]
        subprocess.run([*UV, *export], cwd=project, check=True)
    paths = [project / "uv.lock", project / "pylock.toml", project / "requirements.txt", FILES / "poetry/poetry.lock"]
    commands, wrong = {}, 0
    for path in paths:
        for (gpu, driver), code in MACHINES.items():
            command = [ENVDOCTOR, "check", "--lock", str(path), "--target-gpu", gpu, "--target-driver", driver]
            commands[f"{path.name}, {gpu}, driver {driver}"] = command
            wrong += subprocess.run(command, stdout=subprocess.DEVNULL).returncode != code
    took = bench.compare(commands)
    return [
        verdict("wrong verdicts", wrong, 0),
        verdict("seconds for the slowest", max(each.seconds for each in took.values()), 1),
    ]
