"""Files that uv, Poetry, pip and pixi wrote."""

import sys
from xml.etree import ElementTree

import pytest

from support.torch_indexes import publish

UV_FORMS = {
    "uv.lock": (),
    "pyproject.toml": (),
    "pylock.toml": ("export", "--frozen", "--format", "pylock.toml", "-o", "pylock.toml"),
    "requirements.txt": ("export", "--frozen", "-o", "requirements.txt"),
    "plain.txt": ("export", "--frozen", "--no-hashes", "--no-annotate", "-o", "plain.txt"),
}
EXTRAS = """\
[project]
name = "my-trainer"
version = "1"
requires-python = ">=3.10"

[project.optional-dependencies]
cpu = ["torch", "torchvision"]
cu128 = ["torch", "torchvision"]

[tool.uv]
conflicts = [[{extra = "cpu"}, {extra = "cu128"}]]

[tool.uv.sources]
torch = [{index = "cpu", extra = "cpu"}, {index = "cu128", extra = "cu128"}]
torchvision = [{index = "cpu", extra = "cpu"}, {index = "cu128", extra = "cu128"}]
"""
PLATFORMS = """\
[project]
name = "trainer"
version = "1"
requires-python = ">=3.10"
dependencies = ["torch"]

[tool.uv.sources]
torch = [{index = "cu128", marker = "sys_platform == 'linux'"}, {index = "cpu", marker = "sys_platform != 'linux'"}]
"""
PYTHONS = """\
[project]
name = "trainer"
version = "1"
requires-python = ">=3.10,<3.13"
dependencies = ["torch"]

[tool.uv.sources]
torch = [{index = "cu128", marker = "python_version >= '3.12'"}, {index = "cpu", marker = "python_version < '3.12'"}]
"""


@pytest.fixture(params=[*UV_FORMS, "poetry.lock", "pixi.lock"])
def torch_2_14(request, desk):
    name = request.param
    desk.copy("uv" if name in UV_FORMS else name.removesuffix(".lock"))
    if UV_FORMS.get(name):
        desk.uv(*UV_FORMS[name], "--python", sys.executable)
    return name, ("--environment", "wheels") if name == "pixi.lock" else ()


@pytest.fixture
def uv_project(desk, indexes):
    def lock(text):
        for name, role in {"cpu": "explicit", "cu128": "explicit", "pypi": "default"}.items():
            text += f'\n[[tool.uv.index]]\nname = "{name}"\nurl = "{indexes[1]}/{name}"\n{role} = true\n'
        desk.write("pyproject.toml", text)
        desk.uv("lock", "--python", sys.executable)

    return lock


def test_the_verdict_on_each_machine_and_the_line_of_torch(desk, torch_2_14):
    name, options = torch_2_14
    passed = desk.check(name, "H100", "580", "--require", "device", "--require", "compile", *options)
    assert (passed.returncode, passed.ids(), passed.json["summary"]["torch"]) == (0, [], "2.14.1")
    for gpu, driver, cause in [("V100", "580", "gpu-arch-unsupported"), ("H100", "535", "driver-too-old")]:
        result = desk.check(name, gpu, driver, *options)
        assert (result.returncode, result.ids()) == (1, [cause])
        finding = result.finding(cause)
        assert finding["file"] == name
        line = desk.read(name).splitlines()[finding["line"] - 1]
        assert any(words in line for words in ('name = "torch"', "torch==2.14.1", "/torch-2.14.1-"))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_as_windows_saves_it_and_under_another_name(desk, torch_2_14, encoding, newline):
    name, options = torch_2_14
    expected = desk.check(name, "V100", "580", *options).finding("gpu-arch-unsupported")["line"]
    (desk.folder / "copy").write_text(desk.read(name), encoding, newline=newline)
    assert desk.check("copy", "V100", "580", *options).finding("gpu-arch-unsupported")["line"] == expected


def test_a_conflict_of_a_merge_is_refused_with_its_line(desk, torch_2_14):
    name, options = torch_2_14
    lines = desk.read(name).splitlines(keepends=True)
    desk.write(name, "".join([*lines[:3], "<<<<<<< HEAD\n", *lines[3:]]))
    result = desk.check(name, "H100", "580", *options)
    assert result.returncode == 2
    # A continued requirement begins a line above, and YAML's parser notices a line below.
    line = {"requirements.txt": 3, "pixi.lock": 5}.get(name, 4)
    assert f"{name}:{line}: " in result.stderr


@pytest.mark.parametrize("name", ["uv.lock", "poetry.lock", "pixi.lock"])
@pytest.mark.parametrize("part", [0, 0.01, 0.1, 0.5])
def test_a_file_that_was_cut_short_never_passes(desk, name, part):
    desk.copy(name.removesuffix(".lock"))
    lines = desk.read(name).splitlines(keepends=True)
    desk.write(name, "".join(lines[: int(len(lines) * part)]))
    assert desk.check(name).returncode in (2, 3)


def test_the_entries_are_those_of_the_platform_and_the_python(desk):
    desk.copy("uv")

    def numpy(*options):
        listed = desk.check("uv.lock", "H100", "580", *options).json["snapshot"]["packages"]["distributions"]
        return next(each["version"] for each in listed if each["name"] == "numpy")

    assert (numpy("--python-version", "3.11"), numpy("--python-version", "3.12")) == ("2.4.6", "2.6.0")
    assert desk.check("uv.lock", "H100", "580", "--target-platform", "windows-x86_64").ids() == ["torch-cpu-build"]
    assert desk.check("uv.lock", "apple-silicon", None).returncode == 0
    assert "no-matching-wheel" in desk.check("uv.lock", "H100", "580", "--target-platform", "macos-x86_64").ids()
    too_new = desk.check("uv.lock", "H100", "580", "--python-version", "3.13")
    assert (too_new.returncode, "uv.lock:3: " in too_new.stderr) == (2, True)


@pytest.mark.parametrize("name", ["uv.lock", "pyproject.toml", "poetry.lock", "poetry's pyproject.toml"])
def test_a_choice_of_builds_is_asked_for(desk, uv_project, name):
    if name.startswith("poetry"):
        desk.copy("poetry-extras")
    else:
        uv_project(EXTRAS)
    gpu, name = "gpu" if name.startswith("poetry") else "cu128", name.split()[-1]
    undecided = desk.check(name)
    assert (undecided.returncode, undecided.ids("error"), undecided.ids()) == (3, [], ["torch-cpu-build"])
    assert f"with {gpu}: say which it is, with --extra" in undecided.json["not_checked"][0]["reason"]
    assert desk.check(name, "H100", "580", "--extra", gpu).returncode == 0
    assert desk.check(name, "H100", "580", "--extra", "cpu").ids("error") == ["torch-cpu-build"]
    assert desk.check(name, "K80", "470").returncode == 1
    assert desk.check(name, "H100", "580", "--extra", "rocm").returncode == 2


@pytest.mark.parametrize("name", ["uv.lock", "pyproject.toml"])
def test_a_source_for_each_platform(desk, uv_project, name):
    uv_project(PLATFORMS)
    assert desk.check(name, "RTX 5090").returncode == 0
    assert desk.check(name, "RTX 5090", "580", "--target-platform", "windows-x86_64").ids() == ["torch-cpu-build"]


def test_a_lock_that_fails_under_some_pythons_asks_for_one(desk, uv_project):
    uv_project(PYTHONS)
    assert "fails for Python 3.10 to 3.11, but not for Python 3.12" in desk.check("uv.lock").stdout
    codes = [desk.check("uv.lock", "H100", "580", *more).returncode for more in ((), ("--python-version", "3.12"))]
    assert codes == [3, 0]


def test_an_own_index_without_nvidias_wheels_tells_no_build(desk, uv_project):
    uv_project('[project]\nname = "trainer"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["torch"]\n')
    result = desk.check("uv.lock")
    assert (result.returncode, "neither its index nor an NVIDIA wheel" in result.stdout) == (3, True)


def test_a_mirror_is_told_by_nvidias_wheels(desk):
    desk.copy("uv")
    desk.write("uv.lock", desk.read("uv.lock").replace("https://pypi.org", "https://user:hunter2@mirror.example"))
    result = desk.check("uv.lock", "V100")
    assert (result.ids(), "hunter2" in result.stdout) == (["gpu-arch-unsupported"], False)


def test_a_companion_that_is_left_to_pypi_is_of_another_build(desk):
    desk.copy("uv")
    old = 'name = "torch"\nversion = "2.14.1"\nsource = { registry = "https://pypi.org/simple" }'
    new = 'name = "torch"\nversion = "2.14.1+cu126"\nsource = { registry = "https://download.pytorch.org/whl/cu126" }'
    desk.write("uv.lock", desk.read("uv.lock").replace(old, new))
    source = '[tool.uv.sources]\ntorch = {index = "a"}\n[[tool.uv.index]]\nname = "a"\nexplicit = true\n'
    desk.write(
        "pyproject.toml", f'{desk.read("pyproject.toml")}{source}url = "https://download.pytorch.org/whl/cu126"\n'
    )
    for name in ("uv.lock", "pyproject.toml"):
        finding = desk.check(name, "V100").finding("torch-companion-mismatch")
        assert "torchvision" in desk.read(name).splitlines()[finding["line"] - 1]


def test_an_override_of_torchs_libraries_is_not_vouched_for(desk, indexes, uv_project):
    publish(indexes[0] / "pypi", "nvidia-nccl-cu12", "2.18.1")
    uv_project(PLATFORMS + '[tool.uv]\noverride-dependencies = ["nvidia-nccl-cu12==2.18.1"]\n')
    for name in ("uv.lock", "pyproject.toml"):
        result = desk.check(name)
        assert (result.returncode, "an override replaces the nvidia-nccl-cu12" in result.stdout) == (3, True)


def test_poetry_may_leave_nvidias_wheels_out(desk):
    desk.copy("poetry")
    tables = desk.read("poetry.lock").split("[[package]]")
    desk.write("poetry.lock", "[[package]]".join(each for each in tables if not each.startswith('\nname = "nvidia-')))
    assert desk.check("poetry.lock").returncode == 3


def test_a_torch_that_is_newer_than_the_matrix_still_needs_its_driver(desk):
    desk.copy("uv")
    desk.write("uv.lock", desk.read("uv.lock").replace("2.14.1", "2.99.0").replace("0.29.2", "0.99.0"))
    assert desk.check("uv.lock").returncode == 3
    assert desk.check("uv.lock", "H100", "535").ids("error") == ["driver-too-old"]


def test_the_lock_of_a_script(desk, indexes):
    desk.write("train.py", '# /// script\n# requires-python = ">=3.10"\n# dependencies = ["torch"]\n# ///\n')
    desk.uv("lock", "--script", "train.py", "--default-index", f"{indexes[1]}/cpu", "--python", sys.executable)
    assert desk.check("train.py.lock").ids() == ["torch-cpu-build"]


@pytest.mark.parametrize("path", ["poetry-1.8/poetry.lock", "poetry-1.8/pyproject.toml", "pip/pylock.toml"])
def test_other_writers(desk, path):
    folder, name = path.split("/")
    desk.copy(folder)
    assert desk.check(name, "RTX 5090").returncode == 0
    assert desk.check(name, "GTX 1080").ids("error") == ["gpu-arch-unsupported"]


def test_condas_builds_in_pixis_lock(desk):
    desk.copy("pixi")
    assert desk.check("pixi.lock", "H100", "580", "--environment", "cpu").ids("error") == ["torch-cpu-build"]
    assert "with --environment" in desk.check("pixi.lock").stdout
    assert desk.check("pixi.lock", "GH200").returncode == 3
    desk.copy("pixi-cuda")
    machines = [("H100", "580"), ("H100", "535"), ("apple-silicon", None)]
    assert [desk.check("pixi.lock", *machine).returncode for machine in machines] == [0, 1, 0]


def test_the_targets_of_the_configuration_and_each_format(desk):
    desk.copy("uv")
    targets = 'new = { gpu = "H100", driver = "580" }\nold = { gpu = "V100", driver = "580" }\n'
    settings = f'[tool.envdoctor]\nrequire = ["device"]\n[tool.envdoctor.targets]\n{targets}'
    desk.write("pyproject.toml", desk.read("pyproject.toml") + settings)
    check = ("check", "--lock", "uv.lock")
    assert desk.run(*check, "--format", "json").finding("gpu-arch-unsupported")["targets"] == ["old"]
    assert desk.run(*check, "--target", "new").returncode == 0
    assert desk.run(*check, "--target", "new", "--require", "build").returncode == 3
    assert desk.run(*check, "--ignore", "gpu-arch-unsupported").returncode == 0
    line = desk.read("uv.lock").splitlines().index('name = "torch"') + 1
    assert desk.run(*check, "--format", "github").stdout.startswith(f"::error file=uv.lock,line={line},title=")
    assert f"uv.lock:{line}" in desk.run(*check, "--format", "markdown").stdout
    assert ElementTree.fromstring(desk.run(*check, "--format", "junit").stdout).find(".//failure") is not None
    desk.run(*check, "--format", "json", "-o", "saved.json")
    assert desk.run("explain", "saved.json", "--format", "json").ids() == ["gpu-arch-unsupported"]
