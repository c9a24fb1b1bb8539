"""Inputs of any size. Each function makes its own in a folder, and returns its path."""

import itertools
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path

_UV_PROJECT = Path(__file__).parents[2] / "tests/locks/files/uv"
_LETTERS = str.maketrans("0123456789", "aeioustrnl")
_TRACEBACK = """\
Traceback (most recent call last):
  File "/v/lib/python3.12/site-packages/{0}/__init__.py", line 3, in <module>
    from numpy import {0}
ImportError: cannot import name '{0}' from 'numpy'
"""
LOG_LINES: dict[str, Callable[[int], str]] = {
    "a training log": lambda n: f"[rank{n % 8}]: step {n} loss {1 / (n + 1):.6f} lr 3.0e-04 tokens/s {n % 9973}\n",
    "linker errors": lambda n: f"ImportError: lib{n}.so: undefined symbol: f{n * 7919}\n".translate(_LETTERS),
    "tracebacks": lambda n: _TRACEBACK.format(str(n * 7919).translate(_LETTERS)),
}


def packages(folder: Path, count: int, library: Path | None = None) -> Path:
    """Each has 30 modules, and a copy of the library if one is given."""
    site = folder / f"site-{count}-{library.stem if library else 'pure'}"
    for name in (f"filler{number}" for number in range(count) if not (site / f"filler{number}").exists()):
        files = {f"{name}/module{number}.py": b"pass\n" for number in range(30)}
        files[f"{name}/__init__.py"] = b"".join(b"from . import module%d\n" % number for number in range(30))
        files[f"{name}-1.0.dist-info/METADATA"] = f"Name: {name}\nVersion: 1.0\nRequires-Dist: numpy\n".encode()
        if library:
            files[f"{name}/_kernels.so"] = library.read_bytes()
        record = "".join(f"{path},,{len(content)}\n" for path, content in files.items())
        files[f"{name}-1.0.dist-info/RECORD"] = record.encode()
        for path, content in files.items():
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            (site / path).write_bytes(content)
    return site


def sources(folder: Path, count: int, package: Path) -> Path:
    """Copies of a package's source."""
    top = folder / f"sources-{count}"
    for number in range(count):
        shutil.copytree(package, top / f"copy{number}", ignore=shutil.ignore_patterns("__pycache__"))
    return top


def list_literal(folder: Path, items: int) -> Path:
    script = folder / f"list-{items}.py"
    script.write_text(f"import torch\ntorch.tensor([{'1,' * items}]).cuda()\n")
    return script


def uv_lock(folder: Path, count: int) -> Path:
    """A real lock of torch 2.14.1, filled up to this many packages with renamed copies of its MarkupSafe."""
    project = Path(shutil.copytree(_UV_PROJECT, folder / f"lock-{count}"))
    text = (project / "uv.lock").read_text()
    (entry,) = re.findall(r'\[\[package]]\nname = "markupsafe"\n.*?\n\n', text, re.DOTALL)
    names = [f"filler{number}" for number in range(count - text.count("[[package]]"))]
    start = 'source = { virtual = "." }\ndependencies = [\n'
    text = text.replace(start, start + "".join(f'    {{ name = "{name}" }},\n' for name in names))
    (project / "uv.lock").write_text("\n".join([text, *(entry.replace("markupsafe", name) for name in names)]))
    return project / "uv.lock"


def log(folder: Path, megabytes: int, shape: str) -> Path:
    """No two of its lines are the same, and the last holds the cause."""
    path, lines = folder / f"{shape} {megabytes}.log", map(LOG_LINES[shape], itertools.count())
    with path.open("w") as stream:
        while stream.tell() < megabytes << 20:
            stream.writelines(itertools.islice(lines, 1000))
        stream.write("RuntimeError: CUDA error: no kernel image is available for execution on the device\n")
    return path


def node_reports(folder: Path, count: int, report: bytes) -> Path:
    """Every node has its own name and free memory, and one in twenty an environment of its own."""
    reports = folder / f"reports-{count}"
    reports.mkdir()
    for number in range(count):
        document = json.loads(report)
        snapshot = document["snapshot"]
        snapshot["system"]["host"] = name = f"node{number:04}"
        snapshot["resources"]["memory_available"] -= number * 4096
        if number % 20 == 7:
            snapshot.setdefault("variables", {})["NCCL_IB_HCA"] = f"mlx5_{number}"
        (reports / f"{name}.json").write_text(json.dumps(document, indent=2))
    return reports
