"""A small environment with a real installer and real wheels, whose plan the test dictates through a plugin."""

import os
import subprocess
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.fixes.installers import Installer
from envdoctor.model.codec import decode
from envdoctor.model.snapshot import Snapshot
from support.cli import check_quickly, run_envdoctor
from support.environments import FakeEnvironment, fake_environment
from support.real_environments import UV

COMPILER = "triton/backends/nvidia/compiler.py"
OLD_MAPPING = """
def ptx_get_version(cuda_version):
    major, minor = map(int, cuda_version.split('.'))
    return {10: 63, 11: 70, 12: 80}[major] + minor
"""
PATCH = ("--patch", "triton-ptx-version")
UPGRADE = "Install(('alpha==2',))"
# A cure that the planner believes, whatever the steps.
AT_SECOND_LOOK = "next(judgements)"
_PLUGIN = """
from envdoctor import *
from envdoctor.model.fix import *

judgements = iter(range(99))

@check('dictated', what='w', why='y', fix='f')
def dictated(context):
    if not ({cured}):
        yield Finding('dictated', 'error', 'inspected', 'broken', fixes=(Fix('repair it', ({steps},)),))

PLUGIN = Plugin(checks=(dictated,))
"""
WHEELS = {
    "alpha-1": (),
    "alpha-2": ("beta==2", "gamma"),
    "beta-1": (),
    "beta-2": (),
    "beta-3": (),
    "gamma-1": (),
    "delta-1": (),
    "epsilon-1": ("gamma",),
    "zeta-1": ("beta>=2",),
}


def build_wheel(folder, release, requires=(), files=None):
    name, version = release.split("-")
    info = f"{release}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    content = {
        **(files or {f"{name}.py": f"version = {version!r}\n"}),
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,{len(text)}\n" for path, text in content.items())
    content[f"{info}/RECORD"] += f"{info}/RECORD,,\n"
    path = folder / f"{release}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in content.items():
            wheel.writestr(member, text)
    return path


@dataclass
class Workshop:
    folder: Path
    environment: FakeEnvironment
    env: dict = field(default_factory=dict)

    @property
    def wheels(self):
        return self.folder / "wheels"

    @property
    def journal(self):
        return self.environment.prefix / ".envdoctor/journal.json"

    def dictate(self, steps, cured="str(context.snapshot.distribution('alpha')) == 'alpha 2'"):
        (self.folder / "plugins/dictated.py").write_text(_PLUGIN.format(steps=steps, cured=cured))

    def install(self, *arguments):
        command = [UV, "-q", "pip", "install", "--python", self.environment.python, *arguments]
        subprocess.run(command, env={**os.environ, **self.env}, check=True)

    def uninstall(self, *names):
        command = [UV, "-q", "pip", "uninstall", "--python", self.environment.python, *names]
        subprocess.run(command, env={**os.environ, **self.env}, check=True)

    def wrap_uv(self, script):
        """Put a uv first on PATH that runs this shell code before the real one, which it can call as `$UV`."""
        wrapper = self.folder / "bin/uv"
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_text(f'#!/bin/sh\nUV="{UV}"\n{script}\nexec "$UV" "$@"\n')
        wrapper.chmod(0o755)
        return {"PATH": f"{wrapper.parent}:{self.env['PATH']}"}

    def installer(self, env=None):
        report = check_quickly(self.environment, env={**self.env, **(env or {})}).json
        return Installer.of(decode(Snapshot, report["snapshot"]))

    def add_triton(self, source=OLD_MAPPING):
        files = {"triton/__init__.py": "__version__ = '3.1.0'\n", COMPILER: source}
        self.environment.add("triton", "3.1.0", files=files, installer="uv")
        return self.environment.site / COMPILER

    def arguments(self, *arguments):
        return ["fix", "--quick", "--python", str(self.environment.python), "--format", "json", *arguments]

    def fix(self, *arguments, env=None):
        ignored = ("--ignore", "torch-missing")
        # Only a fresh interpreter runs a sitecustomize, or finds a pack.
        plugins = self.folder / "plugins"
        fork = self.env["PYTHONPATH"] == str(plugins) and not (plugins / "sitecustomize.py").exists()
        return run_envdoctor(*self.arguments(*ignored, *arguments), env={**self.env, **(env or {})}, fork=fork)

    def state(self):
        """The content of every file, but for installers' own notes."""
        site = self.environment.site
        files = (path for path in site.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        kept = (p for p in files if p.name == "METADATA" or "triton" in str(p.relative_to(site)) or p.parent == site)
        return {str(path.relative_to(site)): path.read_bytes() for path in kept}


def workshop(folder, environment=None):
    shop = Workshop(folder, environment or fake_environment(folder, torch=None))
    shop.wheels.mkdir()
    for release, requires in WHEELS.items():
        build_wheel(shop.wheels, release, requires)
    info = folder / "plugins/dictated-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: dictated\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[envdoctor.checks]\ndictated = dictated:PLUGIN\n")
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{shop.wheels}']\ncache-dir = '{folder}/cache'\n")
    shop.env = {
        "PATH": f"{UV.parent}:/usr/bin:/bin",
        "PYTHONPATH": str(info.parent),
        "UV_CONFIG_FILE": str(folder / "uv.toml"),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(shop.wheels),
    }
    shop.dictate(UPGRADE)
    shop.install("alpha==1", "beta==1")
    return shop
