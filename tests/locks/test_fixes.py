"""`fix --lock` speaks each manager's terms, and what it says makes the gate pass."""

import sys

import pytest

INDEX = "https://download.pytorch.org/whl"


def test_uvs_commands_mend_the_lock_and_install_nothing(desk, indexes):
    address = indexes[1]
    desk.write(
        "pyproject.toml",
        '[project]\nname = "trainer"\nversion = "1"\nrequires-python = ">=3.10"\n'
        'dependencies = ["torch==2.5.1", "torchvision"]\n'
        '[tool.uv.sources]\ntorch = {index = "cpu"}\ntorchvision = {index = "cpu"}\n'
        f'[[tool.uv.index]]\nname = "cpu"\nurl = "{address}/cpu"\nexplicit = true\n'
        f'[[tool.uv.index]]\nurl = "{address}/pypi"\ndefault = true\n',
    )
    desk.uv("lock", "--python", sys.executable)
    machine = ("uv.lock", "RTX 5090", "570", *desk.overlay(cu128=f"{address}/cu128"))
    assert desk.check(*machine).returncode == 1
    desk.shell(["sh", "-c", f"export UV_PYTHON={sys.executable}; " + " && ".join(desk.fix(*machine)["commands"])])
    assert desk.check(*machine).returncode == 0
    assert list(desk.folder.glob(".venv/**/torch*")) == []


def test_poetry_and_pixi_only_lock(desk):
    desk.copy("poetry")
    assert desk.fix("poetry.lock", "V100")["commands"] == [
        f"poetry --directory . source add --priority=explicit pytorch-cu126 {INDEX}/cu126",
        "poetry --directory . add --lock --source pytorch-cu126 torch==2.14.1+cu126 torchvision==0.29.1+cu126",
    ]
    desk.copy("pixi-cuda")
    *edits, last = desk.fix("pixi.lock", "H100", "535")["commands"]
    assert last == "pixi lock --manifest-path ./pixi.toml"
    assert edits[-1].endswith("--platform linux-64 'pytorch=2.13.0=cuda129*' cuda-version=12.9")


@pytest.mark.parametrize(
    ("name", "text", "edits"),
    [
        (
            "requirements.txt",
            f"-i {INDEX}/cu130\nnumpy\ntorch==2.14.1\n",
            [
                "requirements.txt:3: change to torch==2.14.1+cu126",
                "requirements.txt:1: remove this index",
                f"requirements.txt: add --extra-index-url {INDEX}/cu126",
            ],
        ),
        (
            "requirements.txt",
            "torch>=2.4,<2.15\n",
            [
                "requirements.txt:1: change to torch==2.14.1+cu126",
                f"requirements.txt: add --extra-index-url {INDEX}/cu126",
            ],
        ),
        (
            "requirements.txt",
            "torch==2.5.1\ntorchvision==0.19.1\n",
            ["requirements.txt:2: change to torchvision==0.20.1"],
        ),
        (
            "environment.yml",
            "channels: [conda-forge]\ndependencies:\n- pytorch-gpu=2.13\n- cuda-version=13.0\n",
            ["environment.yml:3: change to pytorch=2.13.0=cuda129*", "environment.yml:4: change to cuda-version=12.9"],
        ),
    ],
)
def test_the_lines_to_change(desk, name, text, edits):
    plan = desk.fix(desk.write(name, text), "H100", "535")
    assert (plan["commands"], plan["edits"]) == ([], edits)
    assert edits[0] in desk.check(name, "H100", "535").json["findings"][0]["fixes"][0]["summary"]


def test_a_generated_file_is_changed_where_it_comes_from(desk):
    desk.copy("uv")
    desk.uv("export", "--frozen", "--python", sys.executable, "-o", "requirements.txt")
    assert "compile again" in desk.fix("requirements.txt", "V100")["edits"][-1]
    (desk.folder / "pyproject.toml").unlink()
    assert desk.fix("uv.lock", "V100")["edits"][0].startswith(
        "the file that uv.lock is made from: ask for torch==2.14.1+"
    )


def test_another_managers_manifest_is_left_alone(desk):
    desk.copy("pixi-cuda")
    desk.copy("uv")
    (desk.folder / "pixi.toml").unlink()
    assert desk.fix("pixi.lock", "H100", "535")["commands"] == []
    assert desk.fix("pyproject.toml", "H100", "535")["commands"][-1].startswith("uv add --project . --no-sync torch==")


def test_what_could_not_be_judged_is_not_called_sound(desk):
    result = desk.check(desk.write("requirements.txt", "requests\n"), command="fix")
    assert (result.returncode, "cannot tell" in result.json["notes"][0]) == (3, True)


def test_another_tools_table_does_not_make_it_a_uv_project(desk):
    text = '[project]\nname = "a"\nversion = "1"\ndependencies = ["torch==2.14.1"]\n[tool.uvicorn]\nport = 80\n'
    plan = desk.fix(desk.write("pyproject.toml", text), "V100")
    assert (plan["commands"], plan["edits"][0]) == ([], "pyproject.toml:4: change to torch==2.14.1+cu126")
