"""`check` beside what people run today, and with ten times the packages."""

import subprocess
import sys
from pathlib import Path

from benchmarks.measuring import UV, Bench, build_environment, verdict

FINE_TUNING = [
    "torch==2.13.0+cpu",
    "transformers==5.27.1",
    "peft==0.22.0",
    "trl==1.20.0",
    "accelerate==1.16.0",
    "datasets==5.2.0",
    "bitsandbytes==0.50.2",
    "numpy==2.4.6",
    "kernels==0.19.3",
]
IMPORT_THE_STACK = "from trl import SFTTrainer; import peft, bitsandbytes, datasets"
HEAP_PROGRAM = """
import contextlib, io, sys, threading, tracemalloc
tracemalloc.start()
from envdoctor.cli.main import main
# With a second thread alive envdoctor does not fork, so all of its work is traced.
threading.Thread(target=threading.Event().wait, daemon=True).start()
with contextlib.redirect_stdout(io.StringIO()):
    main(sys.argv[1:])
print(tracemalloc.get_traced_memory()[1])
"""


def speed(bench: Bench) -> list[bool]:
    took = bench.compare(
        {
            "import torch": [bench.python, "-c", "import torch"],
            "import torch, torchvision": [bench.python, "-c", "import torch, torchvision"],
            "collect_env": [bench.python, "-m", "torch.utils.collect_env"],
            "pip check": [bench.python, "-m", "pip", "check"],
            "uv pip check": [*UV, "pip", "check", "--python", bench.python],
            "check --quick": bench.check("--quick"),
            "check": bench.check(),
        }
    )
    heap = int(subprocess.check_output([sys.executable, "-c", HEAP_PROGRAM, *bench.check("--quick")[1:]]))
    return [
        verdict("check --quick / import torch", took["check --quick"].seconds / took["import torch"].seconds, 0.25),
        verdict("check / both imports", took["check"].seconds / took["import torch, torchvision"].seconds, 1.5),
        verdict("MB of heap in check --quick", heap / 1e6, 150),
    ]


def packages(bench: Bench) -> list[bool]:
    commands = {}
    for count in (300, 3000):
        site = bench.folder / f"site-{count}"
        for number in range(count):
            _write_package(site, f"filler{number}")
        commands[f"check --quick, {count} more packages"] = ["env", f"PYTHONPATH={site}", *bench.check("--quick")]
    few, many = bench.compare(commands).values()
    return [verdict("growth for ten times the packages", many.seconds / few.seconds, 10)]


def imports(bench: Bench) -> list[bool]:
    """A fine-tuning stack with its bytecode compiled, and 300 packages that nothing requires."""
    python = build_environment(bench.folder / "fine-tuning", FINE_TUNING)
    stack = bench._replace(python=python)
    site = bench.folder / "site-imports"
    names = [f"filler{number}" for number in range(300)]
    for name in names:
        _write_package(site, name)
    offline, with_fillers = ["env", "HF_HUB_OFFLINE=1"], ["env", f"PYTHONPATH={site}", "HF_HUB_OFFLINE=1"]
    took = bench.compare(
        {
            "import torch": [python, "-c", "import torch"],
            "check --quick": stack.check("--quick"),
            "import the stack": [*offline, python, "-c", IMPORT_THE_STACK],
            "check": stack.check(),
            "import it and 300 more": [*with_fillers, python, "-c", f"{IMPORT_THE_STACK}, {', '.join(names)}"],
            "check with 300 more": [*with_fillers, *stack.check()],
        }
    )
    seconds = {name: measure.seconds for name, measure in took.items()}
    return [
        verdict("check --quick / import torch", seconds["check --quick"] / seconds["import torch"], 0.25),
        verdict("check / import the stack", seconds["check"] / seconds["import the stack"], 1.3),
        verdict("the same with 300 more", seconds["check with 300 more"] / seconds["import it and 300 more"], 1.5),
    ]


def _write_package(site: Path, name: str) -> None:
    files = {f"{name}/module{number}.py": "pass\n" for number in range(30)}
    files[f"{name}/__init__.py"] = "".join(f"from . import module{number}\n" for number in range(30))
    files[f"{name}-1.0.dist-info/METADATA"] = f"Name: {name}\nVersion: 1.0\nRequires-Dist: numpy>=1.20\n\n" + "x" * 5000
    files[f"{name}-1.0.dist-info/RECORD"] = "".join(f"{path},sha256={'A' * 43},{len(files[path])}\n" for path in files)
    for path, content in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(content)
