"""Virtual environments of real wheels, built with uv. Shared ones are kept between runs, and must not be changed."""

import getpass
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from envdoctor.matrix import load_matrix
from support.environments import FakeEnvironment

_USER = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
CACHE = Path(os.environ.get("ENVDOCTOR_TEST_CACHE") or Path(tempfile.gettempdir(), f"envdoctor-tests-{_USER}"))
UV = Path(sys.executable).with_name("uv")
# Every Triton from 2.2 to 3.9 has a wheel for these.
PYTHONS = ">=3.11,<3.13"


class RealEnvironment(FakeEnvironment):
    @property
    def site(self):
        return next(self.prefix.glob("lib/python3.*/site-packages"))

    def install(self, *pins, dependencies=False):
        _uv("pip", "install", *([] if dependencies else ["--no-deps"]), "--python", self.python, *pins)

    def edit(self, path, old, new):
        """Replace the file rather than write into it, since uv shares it with other environments."""
        file = self.site / path
        text = file.read_text()
        assert old in text
        file.unlink()
        file.write_text(text.replace(old, new))


def _uv(*arguments):
    done = subprocess.run([UV, "--quiet", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _python():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("these wheels are for Linux on x86_64")
    if sys.version_info[:2] in ((3, 11), (3, 12)):
        return sys.executable
    found = subprocess.run([UV, "python", "find", "--system", PYTHONS], capture_output=True, text=True)
    return found.stdout.strip() or pytest.skip(f"these wheels need a Python {PYTHONS}")


def private_environment(folder, *pins, dependencies=False):
    """An environment that the test may change."""
    environment = RealEnvironment(Path(folder) / "venv")
    _uv("venv", "--clear", "--no-project", "--python", _python(), environment.prefix)
    environment.install(*pins, dependencies=dependencies)
    return environment


def shared_environment(*pins):
    """Built once, by whichever process asks first."""
    fcntl = pytest.importorskip("fcntl")
    folder = CACHE / hashlib.sha256(repr((_python(), sorted(pins))).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    environment, finished = RealEnvironment(folder / "venv"), folder / "finished"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and environment.python.exists()):
            private_environment(folder, "--compile-bytecode", *pins)
            finished.touch()
    return environment


def triton_pins(version):
    return f"triton=={version}", "setuptools==79.0.1"


def real_triton(version):
    return shared_environment(*triton_pins(version))


def real_ptxas(release):
    """The path of the ptxas in NVIDIA's wheel for a CUDA release such as `12.6`."""
    cuda = load_matrix().cuda_release(release)
    return shared_environment(cuda.ptxas_wheel).site / cuda.ptxas_path


def python_of(version):
    """From uv's search, or else from pyenv, which hides the versions that are not selected."""
    found = subprocess.run([UV, "python", "find", "--system", version], capture_output=True, text=True).stdout.strip()
    others = sorted(Path.home().glob(f".pyenv/versions/{version}.*/bin/python"))
    return found or (others[-1] if others else pytest.skip(f"needs Python {version}"))
