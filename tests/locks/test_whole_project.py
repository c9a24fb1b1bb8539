"""`recommend -r`, with the real uv and pip, on indexes that are stood in."""

import os
import sys
from pathlib import Path

import pytest

from envdoctor.toml import parse_toml
from support.real_environments import UV
from support.torch_indexes import publish


@pytest.fixture(params=["uv", "pip"])
def recommend(request, desk, indexes, monkeypatch):
    folder, address = indexes
    publish(folder / "pypi", "torch", "2.7.1", ["nvidia-cublas-cu12==12.6.4.1"])
    publish(folder / "pypi", "nvidia-cublas-cu12", "12.6.4.1")
    publish(folder / "pypi", "torchvision", "0.22.1", ["torch==2.7.1"])
    publish(folder / "pypi", "timm", "1.0", ["torchvision", "requests"])
    publish(folder / "pypi", "elder", "1.0", ["torch<2.6"])
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1", "UV_NO_CONFIG": "1"}
    variables |= dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"{address}/pypi")
    variables["PATH"] = str(Path(UV).parent if request.param == "uv" else desk.folder)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    def run(text, gpu, *more, name="requirements.in", index="cu128"):
        overlay = desk.overlay(cu128=f"{address}/{index}")
        target = ("--target-gpu", gpu, "--target-driver", "570", "--python", sys.executable)
        desk.write("limits.txt", "torch<=2.7.1\n")
        return desk.run("recommend", "-r", desk.write(name, text), *target, *overlay, *(more or ("--format", "json")))

    return run


@pytest.mark.slow
def test_a_companion_that_another_package_brings_comes_from_torchs_index(recommend, desk):
    text = "timm\n-c limits.txt\n./vendor\npywin32; os_name == 'nt'\n"
    result = recommend(text, "RTX 5090").json
    assert result["packages"] == {"torch": "2.7.1", "torchvision": "0.22.1", "timm": "1.0", "requests": "2.32.3"}
    assert list(result["indexes"]) == ["torch", "torchvision"]
    assert "requirements.in:3 has to be built" in result["notes"][0]
    desk.write("pinned.txt", recommend(text, "RTX 5090", "--format", "requirements").stdout)
    assert desk.check("pinned.txt", "RTX 5090", "570").returncode == 0


def test_another_package_may_hold_torch_back(recommend):
    result = recommend("elder\ntorchvision\n-c limits.txt\n", "H100").json
    assert (result["packages"]["torch"], result["packages"]["torchvision"]) == ("2.5.1", "0.20.1")
    assert "torch 2.7.1 suits the machines, but the resolver could not take it" in result["notes"]


def test_the_demands_that_exclude_each_other_are_named(recommend):
    result = recommend("elder\n-c limits.txt\n", "RTX 5090")
    assert result.returncode == 1
    assert all(words in result.json["collision"] for words in ("take torch 2.7.0 to 2.7.1", "elder", "torch<2.6"))
    own = recommend("numpy\ntorch<2.6\n", "RTX 5090", "--format", "dockerfile")
    assert (own.returncode, own.stdout, "requirements.in:2 asks for torch<2.6" in own.stderr) == (1, "", True)


def test_without_torchs_index_its_own_libraries_are_left_to_the_installer(recommend):
    result = recommend("timm\n-c limits.txt\n", "RTX 5090", index="gone").json
    assert (result["variant"], sorted(result["packages"])) == ("cu128", ["requests", "timm", "torch", "torchvision"])
    assert "torch==2.7.1+cu128 was not resolved" in result["notes"][0]


@pytest.mark.slow
def test_without_torchs_index_a_build_on_pypi_is_taken_if_one_suits(recommend, desk, indexes):
    publish(indexes[0] / "pypi", "torch", "2.14.1")
    overlay = desk.write("gone.toml", f"format = 1\n[builds]\n'2.14.1+cu126' = {{index_url = '{indexes[1]}/gone'}}\n")
    result = recommend("torch<2.15\n", "V100", "--matrix", overlay, "--format", "json").json
    assert (result["packages"]["torch"], result["indexes"]) == ("2.7.1", {})
    assert any("torch==2.14.1+cu126 was not resolved" in note for note in result["notes"])


@pytest.mark.slow
def test_each_form_has_the_whole_set_and_no_password(recommend, indexes, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    private = indexes[1].replace("//", "//user:${SECRET}@") + "/pypi"
    text = f"--extra-index-url {private}\ntimm\ntorch==2.7.1\n"
    forms = {name: recommend(text, "H100", "--format", name).stdout for name in ("uv", "dockerfile", "text")}
    assert all("nvidia-cublas-cu12==12.6.4.1" in form and "hunter2" not in form for form in forms.values())
    assert parse_toml(forms["uv"])["tool"]["uv"]["extra-index-url"] == [private]
    assert (
        'RUN python -m pip install --no-cache-dir \\\n    --extra-index-url http://user:"${SECRET}"@'
        in forms["dockerfile"]
    )


def test_a_pyproject_and_its_extras(recommend):
    text = '[project]\nname = "a"\ndependencies = ["torch<2.6"]\n[project.optional-dependencies]\nb = ["requests"]\n'
    options = ("--extra", "b", "--format", "json")
    assert list(recommend(text, "H100", *options, name="pyproject.toml").json["packages"]) == ["torch", "requests"]


def test_condas_names_are_not_taken_for_those_of_wheels(recommend):
    result = recommend("dependencies:\n- pytorch\n- requests\n", "H100", name="environment.yml")
    assert (result.returncode, "lists conda's packages" in result.stderr) == (2, True)
