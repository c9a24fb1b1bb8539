"""Follow the advice, let the project's manager sync, and check again. The managers are the real ones."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from envdoctor.matrix import load_matrix
from support.cli import clean_environment, run_envdoctor
from support.real_environments import UV
from support.torch_indexes import torch_indexes

PYTHON = "{}.{}".format(*sys.version_info)
# The first takes PyPI's build of the same version, and the second a later torch from PyTorch's index.
A100 = ("--target-gpu", "A100", "--target-driver", "550")
RTX_5090 = ("--target-gpu", "RTX 5090", "--target-driver", "570")
BUILDS = {A100: "2.5.1+cu124", RTX_5090: "2.7.1+cu128"}
PROJECT = f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\n'
BOTH = 'dependencies = ["torch>=2", "torchvision", "requests"]\n'


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with torch_indexes(tmp_path_factory.mktemp("indexes")) as address:
        yield address


class Project:
    def __init__(self, folder, address, prefix, **env):
        self.folder, self.address, self.prefix = folder / "my project", address, folder / "my project" / prefix
        self.folder.mkdir()
        self.env = {name: None for name in os.environ if name.startswith(("PIP_", "UV_", "VIRTUAL_ENV"))} | env

    def write(self, name, text):
        (self.folder / name).write_text(text.replace("ADDRESS", self.address))

    def shell(self, script, cwd=None):
        environ = clean_environment(self.env)
        done = subprocess.run(["sh", "-c", script], cwd=cwd or self.folder, env=environ, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        return done.stdout

    def envdoctor(self, *arguments):
        return run_envdoctor(*arguments, "--quick", "--python", self.prefix, env=self.env, cwd=self.folder)

    def follow_the_advice(self, target):
        """From another folder, since the commands must not depend on where they are pasted."""
        assert self.envdoctor("check", *target).returncode == 1
        script = self.envdoctor("fix", *target, "--format", "sh").stdout
        script = script.replace("https://download.pytorch.org/whl", self.address)
        self.shell(script.replace("https://pypi.org/simple", f"{self.address}/pypi"), cwd=self.folder.parent)
        return script

    def passes_with(self, target):
        """The torch that passes the check."""
        result = self.envdoctor("check", *target, "--format", "json")
        assert result.returncode == 0, result.json["findings"]
        return result.json["snapshot"]["torch"]

    def has(self, name, version):
        return any(self.prefix.glob(f"lib/*/site-packages/{name}-{version}.dist-info"))


UV_INDEXES = """
[[tool.uv.index]]
name = "pytorch-cpu"
url = "ADDRESS/cpu"
explicit = true
"""
UV_SOURCES = '[tool.uv.sources]\ntorch = { index = "pytorch-cpu" }\ntorchvision = { index = "pytorch-cpu" }\n'
UV_PROJECTS = {
    "sources": BOTH + UV_SOURCES + UV_INDEXES,
    "an index that is asked first": BOTH + UV_INDEXES.replace("explicit = true", ""),
    "sources with markers": BOTH
    + UV_SOURCES.replace("{", "[{").replace("}", ", marker = \"sys_platform == 'linux'\" }]")
    + UV_INDEXES,
    "groups": 'dependencies = ["torch", "requests"]\n[dependency-groups]\ndev = ["torchvision<0.21"]\n'
    + UV_SOURCES
    + UV_INDEXES,
}


def uv_project(folder, address, text):
    project = Project(folder, address, ".venv", UV_CACHE_DIR=folder / "cache", UV_PYTHON=sys.executable)
    project.write("pyproject.toml", PROJECT + text + '\n[[tool.uv.index]]\nurl = "ADDRESS/pypi"\ndefault = true')
    project.shell("uv sync")
    return project


@pytest.mark.parametrize("target", BUILDS, ids=BUILDS.values())
@pytest.mark.parametrize("layout", UV_PROJECTS)
def test_a_uv_project_keeps_the_fix(tmp_path, address, layout, target):
    project = uv_project(tmp_path, address, UV_PROJECTS[layout])
    project.follow_the_advice(target)
    project.shell("uv sync --locked && rm uv.lock && uv sync")
    assert project.passes_with(target)["version"] == BUILDS[target]
    assert project.has("requests", "2.32.3")


def test_a_uv_project_that_commands_cannot_rewrite_is_told_what_to_edit(tmp_path, address):
    text = 'dependencies = ["torch; sys_platform == \'linux\'", "torchvision"]\n' + UV_SOURCES + UV_INDEXES
    plan = uv_project(tmp_path, address, text).envdoctor("fix", *A100, "--format", "json").json
    assert all(command.startswith("uv pip") for command in plan["commands"])
    assert "# remove torch, torchvision from [tool.uv.sources]" in plan["pyproject"]
    assert "`uv sync` undoes this unless" in plan["notes"][0]


def test_what_is_locked_already_is_not_added_to_the_project(tmp_path, address):
    project = uv_project(tmp_path, address, UV_PROJECTS["sources"])
    project.shell(f"uv pip install --python .venv --no-deps torchvision==0.22.1 --index-url {address}/cu128")
    before = (project.folder / "pyproject.toml").read_text()
    project.follow_the_advice(())
    assert project.has("torchvision", "0.20.1+cpu")
    assert (project.folder / "pyproject.toml").read_text() == before


@pytest.fixture(scope="module")
def poetry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("poetry")
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run([UV, "pip", "install", "-q", "--python", folder / "venv", "poetry"], check=True)
    (folder / "poetry").symlink_to(folder / "venv/bin/poetry")
    return folder


POETRY_SOURCES = """
[[tool.poetry.source]]
name = "cpu"
url = "ADDRESS/cpu"
priority = "explicit"
[[tool.poetry.source]]
name = "mirror"
url = "ADDRESS/pypi"
"""
POETRY_PROJECTS = {
    "standard": PROJECT
    + BOTH
    + '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\ntorch = { source = "cpu" }\n'
    + 'torchvision = { source = "cpu" }\n',
    "its own tables": f'[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "~{PYTHON}"\n'
    + 'requests = "*"\ntorch = { version = "^2.5", source = "cpu" }\n'
    + '[tool.poetry.group.vision.dependencies]\ntorchvision = { version = "~0.20", source = "cpu" }\n',
}


@pytest.mark.heavy
@pytest.mark.parametrize("target", BUILDS, ids=BUILDS.values())
@pytest.mark.parametrize(("layout", "in_project"), [("standard", "true"), ("its own tables", "false")])
def test_a_poetry_project_keeps_the_fix(tmp_path, address, poetry, layout, in_project, target):
    path = f"{poetry}{os.pathsep}{os.environ['PATH']}"
    settings = {"POETRY_CACHE_DIR": tmp_path / "cache", "POETRY_VIRTUALENVS_IN_PROJECT": in_project}
    project = Project(tmp_path, address, ".venv", PATH=path, **settings)
    project.write("pyproject.toml", POETRY_PROJECTS[layout] + POETRY_SOURCES)
    project.shell(f"poetry env use {os.path.realpath(sys.executable)} && poetry install")
    project.prefix = project.folder / project.shell("poetry env info --path").strip()
    project.follow_the_advice(target)
    project.shell("poetry sync && poetry lock --regenerate && poetry sync")
    assert project.passes_with(target)["version"] == BUILDS[target]
    assert project.has("requests", "2.32.3")


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


def conda_build(project):
    [record] = project.prefix.glob("conda-meta/pytorch-[0-9]*.json")
    return "{version} {build}".format(**json.loads(record.read_text()))


# Without a mapping of its own, pixi asks its makers' server which conda packages are Python distributions.
PIXI = """
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]
conda-pypi-map = { conda-forge = "mapping.json" }
[pypi-options]
index-url = "ADDRESS/pypi"
[dependencies]
python = "3.11.*"
"""


def pixi_project(folder, address, text, environment="default"):
    require("pixi")
    project = Project(folder, address, f".pixi/envs/{environment}")
    project.write("mapping.json", '{"pytorch": "torch"}')
    project.write("pixi.toml", PIXI + text)
    project.shell(f"pixi install --environment {environment}")
    return project


@pytest.mark.heavy
@pytest.mark.parametrize("target", BUILDS, ids=BUILDS.values())
def test_a_pixi_workspace_of_wheels_keeps_the_fix(tmp_path, address, target):
    text = '[feature.ml.pypi-dependencies]\ntorch = { version = "==2.5.1", index = "ADDRESS/cpu" }\n'
    project = pixi_project(tmp_path, address, text + '[environments]\ntrain = ["ml"]', "train")
    project.follow_the_advice(target)
    project.shell("pixi install --locked --environment train && rm pixi.lock && pixi install --environment train")
    assert project.passes_with(target)["version"] == BUILDS[target]


@pytest.mark.heavy
def test_a_pixi_workspace_gets_and_keeps_conda_forges_cuda_build(tmp_path, address):
    project = pixi_project(tmp_path, address, 'pytorch = "2.5.1.*"\npytorch-cpu = "*"\n')
    project.follow_the_advice(A100)
    project.shell("rm pixi.lock && CONDA_OVERRIDE_CUDA=12.6 pixi install")
    assert conda_build(project).startswith("2.5.1 cuda126")
    assert project.passes_with(A100)["cuda"] == "12.6"


def conda_environment(folder, address, *specs):
    require("micromamba")
    project = Project(folder, address, "env", UV_DEFAULT_INDEX=f"{address}/pypi")
    project.shell(f"micromamba create --yes --prefix ./env -c conda-forge python=3.11 pip {' '.join(specs)}")
    return project


@pytest.mark.heavy
def test_conda_gets_and_keeps_its_cuda_build_on_a_machine_without_a_gpu(tmp_path, address):
    project = conda_environment(tmp_path, address, "pytorch=2.5.1", "pytorch-cpu")
    assert "CONDA_OVERRIDE_CUDA=12.6" in project.follow_the_advice(A100)
    project.shell("CONDA_OVERRIDE_CUDA=12.6 micromamba install --yes --prefix ./env -c conda-forge six")
    assert conda_build(project).startswith("2.5.1 cuda126")
    assert project.passes_with(A100)["cuda"] == "12.6"


@pytest.mark.heavy
def test_where_conda_has_no_such_build_wheels_take_its_place(tmp_path, address):
    project = conda_environment(tmp_path, address, "pytorch=2.5.1", "torchvision")
    # conda-forge's builds for this GPU are made out to be for another Python.
    versions = {build.version for build in load_matrix().conda_forge_builds() if build.variant == "cu129"}
    rows = (f'"{version}+cu129" = {{ pythons = "3.8" }}' for version in versions)
    project.write("overlay.toml", "format = 1\n[conda-forge]\n" + "\n".join(rows))
    script = project.follow_the_advice((*RTX_5090, "--matrix", "overlay.toml"))
    assert "as a wheel, since no build from this environment's conda channel" in script
    project.shell("micromamba install --yes --prefix ./env -c conda-forge six")
    assert not any(project.prefix.glob("conda-meta/*torch*"))
    assert project.passes_with(RTX_5090)["version"] == BUILDS[RTX_5090]
