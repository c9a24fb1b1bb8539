"""Files that people write: ranges, indexes and conda's specifications."""

import sys

import pytest

INDEX = "https://download.pytorch.org/whl"
PROJECT = '[project]\nname = "trainer"\nversion = "1"\n'


def torch_of(result):
    torch = result.json["snapshot"]["torch"]
    return torch["version"], torch.get("cuda")


@pytest.mark.parametrize(
    ("text", "gpu", "code", "torch"),
    [
        ("torch>=2.4,<2.15\n", "H100", 0, ("2.14.1", "13.0")),
        ("torch>=2.4,<2.15\n", "V100", 3, ("2.14.1", "13.0")),
        ("torch>=2.11,<2.15\n", "V100", 1, ("2.14.1", "13.0")),
        ("torch<2.7\n", "RTX 5090", 1, ("2.6.0", "12.4")),
        ("torch==2.5.*\n", "V100", 0, ("2.5.1", "12.4")),
        (f"-i {INDEX}/cu121\ntorch\n", "V100", 0, ("2.5.1", "12.1")),
        (f"--extra-index-url {INDEX}/cu121\ntorch<2.15\n", "V100", 3, ("2.14.1", "13.0")),
        (f"-i {INDEX}/cpu\ntorch<2.15\n", "H100", 1, ("2.14.1", None)),
        ("torch\ntorchvision<0.21\n", "RTX 5090", 1, ("2.5.1", "12.4")),
        ("torchvision~=0.22.0\n", "V100", 0, ("2.7.1", "12.6")),
        ("torch==2.5.1\ntorchvision>=0.23,<0.24\n", "H100", 1, ("2.5.1", "12.4")),
        ("torch<2.3\nnumpy\n", "H100", 3, ("2.2.2", "12.1")),
    ],
)
def test_a_range_is_judged_as_an_installer_takes_it(desk, text, gpu, code, torch):
    result = desk.check(desk.write("requirements.txt", text), gpu)
    assert (result.returncode, torch_of(result)) == (code, torch)
    assert bool(result.ids("error")) == (code == 1)


def test_a_range_that_may_fail_names_the_release_to_pin(desk):
    result = desk.check(
        desk.write("requirements.txt", "numpy\ntorch>=2.4,<2.15\n"), "V100", "580", "--require", "device"
    )
    said = "requirements.txt:2: an installer would take torch 2.14.1, which fails; torch 2.10.0 is in the range too"
    assert (result.returncode, said in result.stdout) == (3, True)


def test_the_python_limits_a_range_and_a_pin(desk):
    name = desk.write("requirements.txt", "torch\n")
    assert torch_of(desk.check(name, "H100", "580", "--python-version", "3.9")) == ("2.8.0", "12.8")
    desk.write(name, "torch==2.0.1\nnumpy<2\n")
    assert "no-matching-wheel" in desk.check(name, "H100", "580", "--python-version", "3.12").ids("error")


def test_a_gpu_that_exists_only_beside_arm_is_judged_there(desk):
    name = desk.write("requirements.txt", "torch==2.7.1\n")
    assert (desk.check(name, "H100").ids(), desk.check(name, "GH200").ids()) == ([], ["torch-cpu-build"])
    assert desk.check(name, "H100", "580", "--target-gpu", "GH200").ids() == ["torch-cpu-build"]


def test_compile_is_not_vouched_for_where_the_tables_doubt_it(desk):
    name = desk.write("requirements.txt", "torch==2.9.1+cu130\ntriton==3.5.1\n")
    assert desk.check(name, "GB10", "580", "--require", "compile").returncode == 3
    desk.write(name, "torch==2.5.1\n")
    assert desk.check(name, "H100", "580", "--require", "compile").returncode == 3


def test_the_place_is_in_the_included_file(desk):
    desk.write("limits.txt", "# pins\n\ntorch==2.14.1\n")
    finding = desk.check(desk.write("requirements.txt", "torch\n-c limits.txt\n-e .\n"), "V100").json["findings"][0]
    assert (finding["file"], finding["line"]) == ("limits.txt", 3)


@pytest.mark.parametrize(
    ("text", "torch", "line"),
    [
        (PROJECT + 'dependencies = [\n  # "torch==2.5.1",\n  "torchvision",\n  "torch==2.5.1",\n]\n', "12.4", 7),
        (PROJECT + "[dependency-groups]\ntrain = ['torch==2.5.1', {include-group = 'x'}]\nx = []\n", "12.4", 5),
        (PROJECT + 'dependencies = ["timm"]\n[tool.uv]\nconstraint-dependencies = ["torch==2.5.1"]\n', "12.4", 6),
        (PROJECT + 'dependencies = ["torch==2.7.1"]\n[tool.uv]\noverride-dependencies = ["torch==2.5.1"]\n', "12.4", 6),
        (PROJECT + f'dependencies = ["torch"]\n[[tool.uv.index]]\nurl = "{INDEX}/cu121"\n', "12.1", 4),
        (
            PROJECT + f'dependencies = ["torch==2.5.1"]\n[[tool.uv.index]]\nurl = "{INDEX}/cu121"\nexplicit = true\n',
            "12.4",
            4,
        ),
        (
            PROJECT + 'dependencies = ["torch"]\n[tool.uv.sources]\n'
            f'torch = {{url = "{INDEX}/cu118/torch-2.5.1%2Bcu118-cp311-cp311-linux_x86_64.whl"}}\n',
            "11.8",
            4,
        ),
        ('[tool.poetry.dependencies]\npython = "^3.10"\ntorchvision = "*"\ntorch = "~2.5"\n', "12.4", 4),
        ('[tool.poetry.group.gpu.dependencies]\ntorch = {version = ">= 2.4, < 2.6", python = "^3.10"}\n', "12.4", 2),
        (
            PROJECT + 'dependencies = ["torch (>=2.5,<2.6)"]\n[tool.poetry.dependencies]\ntorch = {source = "pt"}\n'
            f'[[tool.poetry.source]]\nname = "pt"\nurl = "{INDEX}/cu118"\npriority = "explicit"\n',
            "11.8",
            4,
        ),
    ],
)
def test_the_torch_of_a_pyproject(desk, text, torch, line):
    result = desk.check(desk.write("pyproject.toml", text), "RTX 5090", "580", "--no-config")
    version, cuda = torch_of(result)
    assert (version.partition("+")[0], cuda, result.json["findings"][0]["line"]) == ("2.5.1", torch, line)


def environment(channel, *specs):
    return f"name: train\nchannels:\n  - {channel}\ndependencies:\n" + "".join(f"  - {spec}\n" for spec in specs)


@pytest.mark.parametrize(
    ("text", "torch", "codes"),
    [
        (
            environment("conda-forge", "python=3.12", "pytorch=2.13.0=cuda130_mkl_py312_h0_300"),
            ("2.13.0", "13.0"),
            [0, 1],
        ),
        (environment("conda-forge", "pytorch-gpu=2.7", "cuda-version=12.8"), ("2.7.1", "12.6"), [0, 0]),
        (environment("conda-forge", "pytorch >=2.6, <2.8 cuda126*"), ("2.7.1", "12.6"), [0, 0]),
        (environment("defaults", "conda-forge::pytorch[version='2.7.*', build=cuda126*]"), ("2.7.1", "12.6"), [0, 0]),
        (environment("conda-forge", "pytorch-cpu==2.7.1"), ("2.7.1", None), [1, 1]),
        (environment("conda-forge", "pytorch=2.13.0", "cuda-version=13.0"), ("2.13.0", "13.0"), [3, 1]),
        (environment("conda-forge", "pytorch-gpu=2.7.1"), ("2.7.1", None), [3, 3]),
        (environment("pytorch", "python=3.10", "pytorch", "pytorch-cuda=12.1"), ("2.5.1", "12.1"), [0, 0]),
        (environment("conda-forge", "pytorch=2.14.1=cuda130*"), ("2.14.1", "13.0"), [3, 1]),
        (environment("pytorch", "torchvision", "pytorch-cuda=11.7"), ("2.0.1", "11.7"), [1, 1]),
        (environment("conda-forge", "torchvision=0.22.1"), ("2.7.1", None), [3, 3]),
        (environment("conda-forge", "pytorch=2.5.1", "pytorch-cuda=12.1"), ("2.5.1", "12.0"), [3, 3]),
        (environment("pytorch", "pytorch=2.5.1", "cpuonly"), ("2.5.1", None), [1, 1]),
        (environment("conda-forge", "python=3.9", "pip", "pip:\n    - torch"), ("2.8.0", "12.8"), [0, 0]),
        (
            environment(
                "conda-forge", "pytorch-cpu", f"pip:\n    - --extra-index-url {INDEX}/cu126\n    - -r pins.txt"
            ),
            ("2.14.1", "12.6"),
            [0, 0],
        ),
    ],
)
def test_the_torch_of_a_conda_environment(desk, text, torch, codes):
    desk.write("pins.txt", "torch==2.14.1\n")
    results = [desk.check(desk.write("environment.yml", text), "H100", driver) for driver in ("580", "535")]
    assert (torch_of(results[0]), [result.returncode for result in results]) == (torch, codes)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("requirements.txt", "", "neither torch"),
        ("requirements.txt", "transformers\nnumpy==2.1.3\n", "cannot tell"),
        ("requirements.txt", "torch>=9\n", "requirements.txt:1"),
        ("requirements.txt", "torch @ git+https://github.com/pytorch/pytorch\n", "built from source"),
        ("requirements.txt", "torch==2.14.1\nnvidia-cuda-runtime-cu12==12.6.77\n", "but PyPI gives cu130"),
        ("pyproject.toml", PROJECT + 'dynamic = ["dependencies"]\n', "pyproject.toml:4: the dependencies are dynamic"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "2.4.1 || 2.5.1"\n', "pyproject.toml:2: alternatives"),
        ("environment.yml", environment("conda-forge", "pytorch-gpu=2.6|2.7"), "environment.yml:5: this form"),
    ],
)
def test_what_was_not_judged_never_passes(desk, name, text, said):
    result = desk.run("check", "--lock", desk.write(name, text), "--target-gpu", "H100", "--format", "github")
    assert result.returncode == 3
    assert result.stdout.startswith(f"::error file={name},line=")
    assert said in result.stdout


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("requirements.txt", "torch==2.5.1\nnumpy=1.26\n", 2),
        ("requirements.txt", "torch==2.5.1\n-r gone.txt\n", 2),
        ("pyproject.toml", PROJECT + 'dependencies = [\n"numpy",\n"torch=2",\n]\n', 6),
        ("pyproject.toml", PROJECT + "dependencies = 3\n", 4),
        ("pyproject.toml", PROJECT + 'dependencies = ["torch"\n', 4),
        ("pylock.toml", 'lock-version = "2.0"\n', 1),
        ("pylock.toml", 'lock-version = "1.0"\n[[packages]]\nname = "torch"\nversion = "two"\n', 3),
        ("environment.yml", "dependencies:\n  - pytorch\n\t- numpy\n", 3),
        ("environment.yml", "name: a\ndependencies: pytorch\n", 2),
        ("environment.yml", "dependencies:\n  - pip:\n    - torch=2\n", 3),
        ("Pipfile.lock", '{"default": {}}', 1),
    ],
)
def test_a_file_that_cannot_be_parsed_is_refused_with_its_line(desk, name, text, line):
    result = desk.check(desk.write(name, text), "H100", "580", "--no-config")
    assert (result.returncode, f"error: {name}:{line}: " in result.stderr) == (2, True), result.stderr


def test_the_extras_and_groups_of_a_pylock(desk):
    packages = [("2.5.1+cpu", "'cpu' in extras"), ("2.7.1+cu128", "'cpu' not in extras and 'all' in dependency_groups")]
    text = 'lock-version = "1.0"\nextras = ["cpu"]\ndefault-groups = ["all"]\n'
    text += "".join(f'[[packages]]\nname = "torch"\nversion = "{each}"\nmarker = "{when}"\n' for each, when in packages)
    name = desk.write("pylock.toml", text)
    assert (desk.check(name).returncode, desk.check(name, "H100", "580", "--extra", "cpu").returncode) == (3, 1)


def test_only_yaml_needs_pyyaml(desk, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert desk.check(desk.write("requirements.txt", "torch==2.14.1\n")).returncode == 0
    assert "PyYAML cannot be imported" in desk.check(desk.write("environment.yml", "dependencies: []\n")).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "check --lock a --deep",
        "check --lock a --import b",
        "fix --lock a --apply",
        "fix --lock a --trial",
        "check --extra a",
    ],
)
def test_options_that_do_not_go_together(desk, arguments):
    result = desk.run(*arguments.split())
    assert (result.returncode, "--lock" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "tables",
    [
        '[dependency-groups]\nold = ["torch==2.5.1"]\nmore = [{include-group = "old"}]\n'
        'all = [{include-group = "more"}]',
        '[project.optional-dependencies]\nold = ["torch==2.5.1"]\nnew = ["torch==2.7.1"]\n'
        """all = ["Trainer[old,all]", "trainer[new]; os_name == 'nt'"]""",
    ],
)
def test_an_extra_or_a_group_brings_those_that_it_includes(desk, tables):
    result = desk.check(desk.write("pyproject.toml", PROJECT + tables), "H100", "580", "--extra", "all")
    assert (result.returncode, torch_of(result)) == (0, ("2.5.1", "12.4"))


def test_a_marker_on_the_kernel_leaves_its_other_conditions_in_force(desk):
    text = (
        "torch==2.2.2; sys_platform == 'darwin' and platform_release < '22'\n"
        "torch==2.7.1; 'linux' in sys_platform and '5' <= platform_release\n"
    )
    result = desk.check(desk.write("requirements.txt", text))
    assert (result.returncode, torch_of(result)) == (0, ("2.7.1", "12.6"))


def test_poetrys_python_without_a_patch_number_stands_for_each(desk):
    text = '[tool.poetry.dependencies]\ntorch = {version = "2.5.1", python = "3.11"}\n'
    result = desk.check(desk.write("pyproject.toml", text), "H100", "580", "--python-version", "3.11")
    assert (result.returncode, torch_of(result)) == (0, ("2.5.1", "12.4"))
