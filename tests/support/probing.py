"""Runs single probes, on this machine or on a simulated one."""

import sys

from envdoctor.matrix import load_matrix
from envdoctor.model.python import Interpreter
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from support.hidden_gpus import without_real_gpus


def write_files(root, files):
    """Those that start with `#!` are executable."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)


def run_probe(probe, environ, python=None, executable=sys.executable, **options):
    host = Host(without_real_gpus({name: str(value) for name, value in environ.items()}))
    examination = Examination(host, str(executable), python or Interpreter("3.12.7"), load_matrix(), **options)
    try:
        fact = examination.result(probe)
    finally:
        examination.close()
    assert examination.crashes == []
    return fact
