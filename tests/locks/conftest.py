import json
import shutil
import subprocess
from pathlib import Path

import pytest

from envdoctor.cli.main import main
from support.cli import Result, clean_environment
from support.real_environments import UV
from support.torch_indexes import torch_indexes

FILES = Path(__file__).with_name("files")


class Desk:
    """A working folder, and the command run in this process."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def copy(self, name):
        shutil.copytree(FILES / name, self.folder, dirs_exist_ok=True)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def read(self, name):
        return (self.folder / name).read_text()

    def run(self, *arguments):
        self._capsys.readouterr()
        return Result(main(list(map(str, arguments))), *self._capsys.readouterr())

    def check(self, name, gpu="H100", driver="580", *more, command="check"):
        target = ("--target-gpu", gpu, *(("--target-driver", driver) if driver else ()))
        return self.run(command, "--lock", name, *target, "--format", "json", *more)

    def fix(self, *arguments):
        return self.check(*arguments, command="fix").json

    def uv(self, *arguments):
        self.shell([UV, "--quiet", *arguments])

    def shell(self, command):
        env = clean_environment({"UV_PYTHON_DOWNLOADS": "never", "UV_NO_CACHE": "1"})
        env["PATH"] = f"{Path(UV).parent}:{env['PATH']}"
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def overlay(self, **indexes):
        """Points builds of torch 2.7, by variant, at stand-ins."""
        rows = "".join(f"'2.7.1+{variant}' = {{index_url = {json.dumps(url)}}}\n" for variant, url in indexes.items())
        return "--matrix", self.write("overlay.toml", f"format = 1\n[builds]\n{rows}")


@pytest.fixture
def desk(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENVDOCTOR_TRACEBACK", "1")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    return Desk(tmp_path, capsys)


@pytest.fixture
def indexes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexes")
    with torch_indexes(folder) as address:
        yield folder, address
