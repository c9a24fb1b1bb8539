"""The gate of the example Dockerfile in real image builds: Debian, real CUDA wheels of torch, and no GPU."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from envdoctor.toml import parse_toml
from support.real_environments import UV

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(
        not (shutil.which("buildah") and shutil.which("debootstrap")) or os.getuid() or platform.machine() != "x86_64",
        reason="needs root, buildah and debootstrap on x86_64",
    ),
]

ROOT = Path(__file__).parents[2]
GATE = "# The gate" + (ROOT / "examples/docker/Dockerfile").read_text().partition("# The gate")[2]
FOR_DEBIAN = ("--python-version", "3.11")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@dataclass
class Builder:
    folder: Path

    @property
    def buildah(self):
        return "buildah", "--storage-driver=vfs", f"--root={self.folder}/store", f"--runroot={self.folder}/run"

    def build(self, name, steps="", *arguments):
        """vfs copies every layer, so the gigabytes of packages are mounted."""
        file = self.folder / f"{name}.Dockerfile"
        file.write_text(
            f"FROM scratch\nCOPY . /\nENV PATH=/usr/bin:/usr/sbin PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv\n{steps}\n{GATE}"
        )
        command = [
            *(*self.buildah, "build", "--isolation=chroot", f"--tag={name}", f"--file={file}", *arguments),
            f"--build-context=envdoctor={self.folder}/source",
            f"--volume={self.folder}/site:/usr/local/lib/python3.11/dist-packages:ro",
            f"--volume={self.folder}/wheels:/srv:ro",
            f"{self.folder}/tree",
        ]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    include = "--include=python3-venv,libpython3-dev,gcc,libc6-dev"
    run("debootstrap", "--variant=minbase", include, "bookworm", folder / "tree")
    shutil.rmtree(folder / "tree/var/cache/apt/archives")
    packages = ("torch==2.6.0", "numpy==1.26.4", "setuptools==79.0.1")
    run(UV, "pip", "install", "--python", sys.executable, *FOR_DEBIAN, "--target", folder / "site", *packages)
    for part in ("envdoctor", "checks"):
        shutil.copytree(ROOT / part, folder / "source" / part, ignore=shutil.ignore_patterns("__pycache__"))
    for part in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / part, folder / "source")
    needed = ("setuptools", *parse_toml((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    run(sys.executable, "-m", "pip", "download", *FOR_DEBIAN, "--only-binary=:all:", "-d", folder / "wheels", *needed)
    yield Builder(folder)
    shutil.rmtree(folder)


def test_a_sound_image_builds_and_holds_no_envdoctor(builder):
    done = builder.build("sound")
    assert done.returncode == 0, done.stdout
    assert "observed: a test kernel for sm_90" in done.stdout
    assert "unproven without the device" in done.stdout
    image = Path(run(*builder.buildah, "mount", run(*builder.buildah, "from", "--pull-never", "sound")))
    assert (image / "usr/bin/python3.11").exists()
    assert not list(image.rglob("*envdoctor*"))


def test_an_image_that_would_fail_on_its_target_does_not_build(builder):
    done = builder.build("unsound", "RUN rm /usr/bin/gcc", "--build-arg=TARGET_DRIVER=470", "--build-arg=TARGET_GPU=T4")
    assert done.returncode != 0
    assert "error[driver-too-old]" in done.stdout, done.stdout
    assert "error[triton-build-tools]" in done.stdout
    assert "unsound" not in run(*builder.buildah, "images")
