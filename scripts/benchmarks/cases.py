"""What is measured, and beside what."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.drift import DRIFTED
from benchmarks.measuring import ENVDOCTOR, UV, Bench, Case, Command

FINE_TUNING = """
torch==2.14.1 transformers==5.27.1 peft==0.22.0 trl==1.20.0 accelerate==1.16.0 datasets==5.2.0 bitsandbytes==0.50.2
numpy==2.4.6 kernels==0.19.3 pip
"""
H100 = ("--target-gpu", "H100", "--target-driver", "580")
PARSE = "import ast, pathlib, sys\nfor path in pathlib.Path(sys.argv[1]).rglob('*.py'): ast.parse(path.read_bytes())"
SEARCH = "import re, sys\nfor line in open(sys.argv[1]): re.search('(?i)error|warning', line)"
LOAD = "import json, pathlib, sys\nfor path in pathlib.Path(sys.argv[1]).iterdir(): json.loads(path.read_bytes())"


def stack(bench: Bench) -> Iterator[Case]:
    python = _stack(bench)
    quick, full = _check(python, "--quick"), _check(python)
    yield Case("`check --quick`", quick, "2.14.1", "`import torch`", [python, "-c", "import torch"])
    yield Case("`check --quick`", quick, "2.14.1", "`pip check`", [python, "-m", "pip", "check"])
    imports = [python, "-c", "from trl import SFTTrainer; import peft, bitsandbytes, datasets"]
    yield Case("`check`", full, "2.14.1", "importing the stack", imports)
    short = [ENVDOCTOR, "report", "--short", "--python", python]
    yield Case("`report --short`", short, "2.14.1", "`collect_env`", [python, "-m", "torch.utils.collect_env"])


def packages(bench: Bench) -> Iterator[Case]:
    python = _bare(bench)
    few, many = (_with(inputs.packages(bench.folder, count)) for count in (100, 1000))
    quick, pip_check = _check(python, "--quick", "--format", "json"), [*few, python, "-m", "pip", "check"]
    yield Case("`check --quick`, 100 packages", [*few, *quick], "filler99", "`pip check`", pip_check, [*many, *quick])
    full = _check(python, "--format", "json")
    imports = [*few, python, "-c", "import numpy, " + ", ".join(f"filler{number}" for number in range(100))]
    yield Case("`check`, 100 packages", [*few, *full], "filler99", "importing them", imports, [*many, *full])


def gpu_code(bench: Bench) -> Iterator[Case]:
    library = _installed(_stack(bench), "bitsandbytes/libbitsandbytes_cuda128.so")
    few, many = (inputs.packages(bench.folder, count, library) for count in (3, 30))
    check = _check(_bare(bench), "--quick", "--verbose", *H100)
    work, hashing = "`check --quick`, 80 MB of GPU code", ["sha256sum", *few.glob("*/*.so")]
    yield Case(work, [*_with(few), *check], "filler2 1.0", "`sha256sum`", hashing, [*_with(many), *check])


def source(bench: Bench) -> Iterator[Case]:
    package = _installed(_stack(bench), "torch/nn")
    lines = sum(path.read_bytes().count(b"\n") for path in package.rglob("*.py"))
    few, many = (inputs.sources(bench.folder, count, package) for count in (1, 10))
    parse, size = [sys.executable, "-c", PARSE, few], f"{round(lines, -3):,} lines"
    check, scan = _check(_bare(bench), "--quick", "--source"), [ENVDOCTOR, "scan", "--backend", "xla"]
    yield Case(
        f"`check --quick --source`, {size}", [*check, few], "package-missing", "`ast.parse`", parse, [*check, many]
    )
    yield Case(f"`scan`, {size}", [*scan, few], "for XLA", "`ast.parse`", parse, [*scan, many])
    few, many = (inputs.list_literal(bench.folder, items) for items in (19_000, 190_000))
    parse = [sys.executable, "-m", "py_compile", few]
    yield Case("`scan`, a list of 19,000 numbers", [*scan, few], "cuda-call", "`py_compile`", parse, [*scan, many])


def locks(bench: Bench) -> Iterator[Case]:
    few, many = (inputs.uv_lock(bench.folder, count) for count in (100, 1000))
    check = [ENVDOCTOR, "check", "--target-gpu", "V100", "--target-driver", "580", "--lock"]
    export = [*UV, "export", "--frozen", "--python", sys.executable, "--project", few.parent]
    yield Case("`check --lock`, 100 packages", [*check, few], "gpu-arch", "`uv export`", export, [*check, many])


def trial(bench: Bench) -> Iterator[Case]:
    pins = DRIFTED["diffusers-0_25_0"]["packages"].split()
    python = bench.python_with("drifted", pins)
    repaired = bench.python_with(
        "repaired", [pin for pin in pins if "huggingface" not in pin] + ["huggingface-hub<0.26"]
    )
    search = [ENVDOCTOR, "fix", "--trial", "--keep", "diffusers", "--python", python]
    imports = [repaired, "-c", "import diffusers"]
    yield Case("`fix --trial`, diffusers 0.25.0", search, ": works", "importing it, repaired", imports)


def explain(bench: Bench) -> Iterator[Case]:
    for shape in inputs.LOG_LINES:
        few, many = (inputs.log(bench.folder, megabytes, shape) for megabytes in (3, 30))
        command, search = [ENVDOCTOR, "explain"], [sys.executable, "-c", SEARCH, few]
        yield Case(f"`explain`, 3 MB of {shape}", [*command, few], "error[", "`re.search`", search, [*command, many])


def diff(bench: Bench) -> Iterator[Case]:
    report = subprocess.run(_check(_stack(bench), "--quick", "--format", "json"), capture_output=True).stdout
    few, many = (inputs.node_reports(bench.folder, count, report) for count in (100, 1000))
    command, load = [ENVDOCTOR, "diff"], [sys.executable, "-c", LOAD, few]
    yield Case("`diff`, 100 reports", [*command, few], "NCCL_IB_HCA", "`json.loads`", load, [*command, many])


def _stack(bench: Bench) -> Path:
    return bench.python_with("stack", FINE_TUNING.split())


def _bare(bench: Bench) -> Path:
    """Without torch, whose fixed cost would hide how the work grows."""
    return bench.python_with("bare", ["numpy==2.4.6", "pip"])


def _installed(python: Path, name: str) -> Path:
    return next(python.parents[1].glob(f"lib/*/site-packages/{name}"))


def _check(python: Path, *options: str) -> list[str]:
    return [ENVDOCTOR, "check", "--python", str(python), *options]


def _with(site: Path) -> Command:
    return ["env", f"PYTHONPATH={site}"]


SECTIONS = {each.__name__: each for each in (stack, packages, gpu_code, source, locks, trial, explain, diff)}
