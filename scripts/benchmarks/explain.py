"""`explain` on large logs of several shapes."""

import itertools
from collections.abc import Callable

from benchmarks.measuring import ENVDOCTOR, Bench, verdict

TRACEBACK = """\
Traceback (most recent call last):
  File "/v/lib/python3.12/site-packages/{0}/__init__.py", line 3, in <module>
    from numpy import {0}
ImportError: cannot import name '{0}' from 'numpy'
"""
FAILED_INSTALL = """\
ERROR: Could not find a version that satisfies the requirement {0}==1.0 (from versions: none)
ERROR: Failed building wheel for {0}
"""


def explain(bench: Bench) -> list[bool]:
    letters = str.maketrans("0123456789", "aeioustrnl")
    lines: dict[str, Callable[[int], str]] = {
        "training log": lambda n: f"[rank{n % 8}]: step {n} loss {1 / (n + 1):.6f} lr 3.0e-04 tokens/s {n % 9973}\n",
        "no two lines alike": lambda n: f"loading {n * 7919} from shard {n * 104729} for {n}\n".translate(letters),
        "every line matches": lambda n: f"ImportError: lib{n}.so: undefined symbol: f{n * 7919}\n".translate(letters),
        "tracebacks": lambda n: TRACEBACK.format(str(n * 7919).translate(letters)),
        "failed installs": lambda n: FAILED_INSTALL.format(str(n * 7919).translate(letters)),
        "one line": lambda n: f"GPU {n % 8}: torch==2.{n % 9}.1 [pip3] {n} ",
    }
    commands = {}
    for name, line in lines.items():
        for megabytes in (10, 100):
            log = bench.folder / f"{name} {megabytes}.log"
            with log.open("w") as stream:
                numbers = itertools.count()
                while stream.tell() < megabytes << 20:
                    stream.write("".join(map(line, itertools.islice(numbers, 1000))))
                stream.write("\nRuntimeError: CUDA error: no kernel image is available for execution on the device\n")
            commands[f"{name}, {megabytes} MB"] = [ENVDOCTOR, "explain", str(log)]
    took = bench.compare(commands)
    growth = max(took[f"{name}, 100 MB"].seconds / took[f"{name}, 10 MB"].seconds for name in lines)
    return [
        verdict("seconds for the slowest log", max(each.seconds for each in took.values()), 10),
        verdict("MB resident for the largest", max(each.megabytes for each in took.values()), 200),
        verdict("growth for ten times the size", growth, 12),
    ]
