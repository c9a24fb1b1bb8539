import os
import subprocess
import sys
import textwrap

import pytest

from support.imports import Packages
from support.real_environments import UV
from support.repairs import build_wheel


class Shop(Packages):
    """An environment that a real installer fills from a folder of small wheels."""

    def __init__(self, folder, installer):
        super().__init__(folder)
        self.wheels, self.temp = folder / "wheels", folder / "temp"
        self.wheels.mkdir()
        self.temp.mkdir()
        (folder / "uv.toml").write_text(
            f"no-index = true\nfind-links = ['{self.wheels}']\ncache-dir = '{folder}/cache'"
        )
        self.env = {
            "PATH": f"{UV.parent}:/usr/bin:/bin" if installer == "uv" else "/usr/bin:/bin",
            "UV_CONFIG_FILE": str(folder / "uv.toml"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.wheels),
            "TMPDIR": str(self.temp),
        }
        if installer == "pip":
            subprocess.run([self.environment.python, "-m", "ensurepip"], check=True, capture_output=True)

    def publish(self, release, source="", requires=(), files=None):
        own = {f"{release.partition('-')[0]}/__init__.py": textwrap.dedent(source)}
        build_wheel(self.wheels, release, requires, own | (files or {}))

    def install(self, *pins):
        command = [sys.executable, "-m", "uv", "-q", "pip", "install", "--python", self.environment.python, *pins]
        subprocess.run(command, env=self.env, check=True)

    def fix(self, *args, env=None, format="json"):
        return self.run("fix", "--format", format, *args, env={**self.env, **(env or {})})

    def versions(self):
        found = dict(path.stem.split("-") for path in self.site.glob("*.dist-info"))
        return {name: version for name, version in found.items() if name not in ("pip", "setuptools")}


@pytest.fixture
def shop(tmp_path, request):
    return Shop(tmp_path, getattr(request, "param", "uv"))


@pytest.fixture
def drifted(shop):
    """app 1 needs a name that hub had from 1.1 to 1.3."""
    for version in ("1.0", "1.1", "1.2", "1.3", "1.4", "2.0", "3.0"):
        shop.publish(f"hub-{version}", "def download(): pass" if "1.1" <= version <= "1.3" else "")
    shop.publish("app-1", "from hub import download", ["hub"])
    shop.install("app")
    return shop
