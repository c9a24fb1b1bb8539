"""However a dependency is spelled, it is found, or its place is named as not scanned."""

import json

import pytest

from envdoctor.portability.scan.scanner import scan
from support.cli import run_envdoctor


def notebook(folder, *sources):
    cells = [{"cell_type": "code", "source": source} for source in sources]
    (folder / "n.ipynb").write_text(json.dumps({"cells": cells}))


def found(folder):
    result = scan([str(folder)], "xla")
    return [(each.id, each.site.line) for each in result.findings], [each.line for each in result.unparsed]


@pytest.mark.parametrize(
    "source",
    [
        "!pip -q install flash-attn",
        "!cd repo&&pip install flash-attn; ls",
        "!MAX_JOBS=4 python -m pip install flash-attn --no-build-isolation 2>&1 | tail",
        "!{sys.executable} -mpip install 'flash_attn[all] >= 2.5; python_version > \"3\"'",
        "!sudo /usr/bin/pip3.11 install -U \\\n  numpy \\\n  flash-attn>=2.5",
        "!(nvidia-smi || uv pip install --system flash-attn)",
        "!bash -c 'pip install flash-attn'",
        "!uv add flash-attn",
        "!pip install git+https://github.com/Dao-AILab/flash-attn.git@v2",
        "%conda install -y -c conda-forge conda-forge::flash-attn=2.5",
        "%time %pip install flash-attn",
        "pip install flash-attn",
        "log = !pip install flash-attn",
        "%%capture\nif colab:\n    !pip install flash-attn",
        "%%bash\n# it's slow\nset -e\nif true; then pip install flash-attn; fi",
        "%%writefile setup.sh\npip install flash-attn",
        "%%writefile requirements.txt\nflash-attn",
        "os.system(f'{python} -m pip install flash-attn')",
        "subprocess.check_call([sys.executable, '-m', 'pip', 'install', 'flash-attn'])",
        "get_ipython().run_line_magic('pip', 'install flash-attn')",
    ],
)
def test_an_install_in_a_notebook_is_found(tmp_path, source):
    notebook(tmp_path, source)
    assert found(tmp_path) == ([("cuda-library", source.count("\n") + 1)], [])


@pytest.mark.parametrize(
    "source",
    [
        "!pip uninstall -y flash-attn",
        "!echo pip install flash-attn",
        "!pip install numpy # flash-attn",
        "!pip install numpy && ls triton",
        "!conda install -n triton numpy",
        "!ls\n'''\n!pip install flash-attn\n'''",
        "%%markdown\npip install flash-attn",
        "!python train.py -c config.yml",
    ],
)
def test_what_installs_nothing_of_the_kind_is_left_alone(tmp_path, source):
    notebook(tmp_path, source)
    assert found(tmp_path) == ([], [])


@pytest.mark.parametrize(
    "source",
    ["\n!pip install {wanted}", "\n!python -c 'x.cuda()'", "%%bash\npython - <<E\nx.cuda()\nE", "%%cu\nint a;"],
)
def test_what_cannot_be_followed_is_named(tmp_path, source):
    notebook(tmp_path, source)
    assert found(tmp_path) == ([], [2])


@pytest.mark.parametrize("head", ["%%file train.py", "%%wandb", "%%px", "await ready()"])
def test_python_under_any_magic_is_scanned(tmp_path, head):
    notebook(tmp_path, f"{head}\nawait x.cuda()", "%%writefile kernel.cu\nint a;")
    assert found(tmp_path) == ([("cuda-call", 2), ("cuda-source", 1)], [])


def test_a_cell_that_was_not_scanned_is_no_all_clear(tmp_path):
    notebook(tmp_path, "import torch", "def (")
    arguments = ("scan", tmp_path, "--backend", "xla")
    text = run_envdoctor(*arguments).stdout
    assert "Incomplete" in text
    assert "No findings" not in text
    strict = run_envdoctor(*arguments, "--fail-on", "warning", "--format", "json")
    assert (strict.returncode, strict.json["status"]) == (1, "warning")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "numpy \\\n  --hash=sha256:00\nFlash_Attn [all] >= 2.5  # fast"),
        ("dev-requirements.txt", "-e git+https://github.com/a/b.git#egg=flash-attn"),
        ("requirements/gpu.in", "flash-attn @ https://example.com/a.zip"),
        ("requirements.txt", "./wheels/flash_attn-2.5.0-cp311-cp311-linux_x86_64.whl"),
        ("requirements.txt", "triton; sys_platform == 'darwin'\nflash-attn==${VERSION}"),
        ("requirements.txt", "numpy=1.26=py311_0\nflash-attn=2.5=0"),
        ("environment.yml", 'dependencies:\n  - pip:\n    - "flash-attn>=2.5"'),
        ("environment.yml", "dependencies:\n- pip:  # it's slow\n  - 'flash-attn; os_name == ''posix'''  # pinned"),
        ("environment.yml", "dependencies:\n  - numpy 1.26.*\n  - pip: [numpy, flash-attn, 'a>=1,<2']"),
        ("environment.yml", "dependencies:\n  - pip:\n    - >-\n      flash-attn>=2.5,<3"),
        ("conda-env.yaml", "name: triton\nchannels:\n  - triton\ndependencies:\n  - a/label/b::flash-attn=2.5"),
        ("env.yml", '{"name": "a", "dependencies": [\n  {"pip": ["flash-attn"]}]}'),
        ("pyproject.toml", '[project]\ndependencies = ["flash-attn; os_name == \\"posix\\""]'),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.10"\n"flash-attn" = "*"'),
    ],
)
def test_a_dependency_in_a_file_is_found(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    assert found(tmp_path) == ([("cuda-library", text.count("\n") + 1)], [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "-r gpu.list"),
        ("environment.yml", "dependencies:\n  - pip:\n    - -r gpu.list\nvariables:\n  A: triton"),
        ("pyproject.toml", "[tool.setuptools.dynamic]\ndependencies = {file = ['gpu.list']}"),
    ],
)
def test_includes_are_followed_once_and_what_is_not_understood_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "gpu.list").write_text("-r gpu.list\nflash-attn\n-r gone.txt\nand some prose\n-c gone.txt")
    lines = found(tmp_path)
    assert (lines[0], sorted(lines[1])) == ([("cuda-library", 2)], [3, 4])


def test_an_environment_that_conda_could_not_read_is_named(tmp_path):
    (tmp_path / "environment.yml").write_text("name: a\ndependencies: [numpy\nb: c")
    (tmp_path / "env.yaml").write_text("{% another kind of file %}")
    (refused,) = scan([str(tmp_path)], "xla").unparsed
    assert refused.reason.startswith("line 3: it is not valid YAML")


def test_a_cuda_index_is_found_without_its_password(tmp_path):
    (tmp_path / "requirements.txt").write_text("--extra-index-url https://jo:canary@example.com/whl/cu121")
    (finding,) = scan([str(tmp_path)], "xla").findings
    assert finding.id == "cuda-build"
    assert "canary" not in finding.message
