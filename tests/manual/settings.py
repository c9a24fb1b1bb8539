"""The settings in which the manual's examples run. Each fills a folder, and returns the variables of its shell."""

import shutil
import subprocess
import sys
from pathlib import Path

from manual.transcripts import ROOT
from support import amd_hosts
from support.cli import clean_environment, run_envdoctor
from support.environments import CU130_ARCHS, FakeEnvironment, fake_environment
from support.nvidia_stand_in import RTX_4090, RTX_5090, simulated_machine
from support.probing import write_files
from support.real_environments import UV, private_environment, real_ptxas

FILES = Path(__file__).with_name("files")
# Nothing else is on PATH, so that this machine's nvcc, conda or nvidia-smi cannot show in an example.
PROGRAMS = ("bash", "cat", "sed", "tail", "gcc", "g++", "as", "ld")
TORCH = ("torch==2.5.1", "numpy==2.4.6", "setuptools==79.0.1")
SYSTEM = {"etc/os-release": 'ID=ubuntu\nID_LIKE=debian\nPRETTY_NAME="Ubuntu 24.04 LTS"\n', "dev/shm/.keep": ""}


def files(folder):
    """The files of `files/` and a lock that uv wrote, on a machine without a GPU."""
    shutil.copytree(FILES, folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/locks/files/uv", folder, dirs_exist_ok=True)
    return _machine(folder)


def old_driver(folder):
    """A stand-in for a torch that needs CUDA 13, on a simulated machine whose driver stops at CUDA 12."""
    _stand_in_torch(folder, "2.9.1+cu130")
    shutil.copytree(FILES, folder, dirs_exist_ok=True)
    return _machine(folder, gpus=[RTX_4090], driver="550.54.15")


def saved_reports(folder):
    """Reports from simulated machines with the same stand-in torch. One of the four has an older driver."""
    python = _stand_in_torch(folder, "2.9.1+cu130").python
    for driver, nodes in {"580.65.06": (1, 2, 4), "550.54.15": (3,)}.items():
        variables = _machine(folder, gpus=[RTX_4090], driver=driver)
        report = run_envdoctor("report", "--quick", "--python", python, "--format", "json", env=variables, cwd=folder)
        write_files(folder / "reports", {f"node{number}.json": report.stdout for number in nodes})
        shutil.rmtree(variables["ENVDOCTOR_SYSROOT"])
    return _machine(folder)


def radeon(folder):
    """A stand-in for a ROCm build of torch, on a simulated machine with a Radeon RX 6700."""
    host = amd_hosts.machine(folder, "gfx1031", torch="2.9.1+rocm6.4")
    return _machine(folder) | {"ENVDOCTOR_SYSROOT": str(host.root)}


def plugin(folder):
    """The plugin of `examples/plugin` beside envdoctor, and a stand-in for a CPU build of torch to examine."""
    fake_environment(folder, "2.9.1+cpu")
    entry_points = "[envdoctor.checks]\nopen-files = envdoctor_open_files:PLUGIN\n"
    metadata = FakeEnvironment(folder).add("envdoctor-open-files", "1.0", site=folder / "plugins")
    (metadata / "entry_points.txt").write_text(entry_points)
    shutil.copy(ROOT / "examples/plugin/envdoctor_open_files.py", folder / "plugins")
    return _machine(folder) | {"PYTHONPATH": str(folder / "plugins")}


def old_diffusers(folder):
    """Real wheels: a diffusers of December 2023, beside a much later huggingface-hub."""
    environment = private_environment(folder, *TORCH, "diffusers==0.25.0", "huggingface-hub==2.8.0", dependencies=True)
    variables = _machine(folder)
    # This leaves bytecode, which makes each later import several times quicker.
    subprocess.run([environment.python, "-c", "import torch, triton"], env=variables, cwd=folder, check=True)
    return variables


def real_torch(folder):
    """Real wheels: PyPI's torch 2.5.1, and the ptxas of CUDA 12.6 in a folder beside it."""
    private_environment(folder, *TORCH, dependencies=True)
    (folder / "cuda-12.6/bin").mkdir(parents=True)
    shutil.copy(real_ptxas("12.6"), folder / "cuda-12.6/bin")
    return _machine(folder)


def rtx_5090(folder):
    """Real wheels: PyPI's torch 2.5.1 and its torchvision, on a simulated machine with a GPU too new for them."""
    private_environment(folder, *TORCH, "torchvision==0.20.1", dependencies=True)
    return _machine(folder, gpus=[RTX_5090], driver="570.133.07")


def real_tensorrt(folder):
    """Real wheels: torch 2.5.1, and Torch-TensorRT without TensorRT's own libraries."""
    private_environment(folder, *TORCH, dependencies=True).install("torch-tensorrt==2.5.0")
    shutil.copytree(FILES, folder, dirs_exist_ok=True)
    return _machine(folder)


# These download gigabytes.
HEAVY = (old_diffusers, real_torch, rtx_5090, real_tensorrt)


def _stand_in_torch(folder, version):
    environment = fake_environment(folder, version, archs=CU130_ARCHS)
    environment.add("triton", "3.5.1")
    environment.add("numpy", "2.2.6")
    return environment


def _machine(folder, gpus=(), driver=None):
    simulated = simulated_machine(folder, gpus, driver, nvml=0 if driver else None, files=SYSTEM)
    programs = Path(simulated["ENVDOCTOR_SYSROOT"], "bin")
    for program in (*map(shutil.which, PROGRAMS), UV, Path(sys.executable).with_name("envdoctor")):
        (programs / Path(program).name).symlink_to(program)
    # A link would not lead Python to its virtual environment.
    (programs / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (programs / "python").chmod(0o755)
    unset = dict.fromkeys(("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONDONTWRITEBYTECODE", "TMPDIR", "BASH_ENV"))
    shell = {"PATH": programs, "COLUMNS": 100, "LC_ALL": "C.UTF-8", "USER": "you", "PYTHONUNBUFFERED": 1}
    return clean_environment(simulated | unset | shell)
