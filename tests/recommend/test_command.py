"""`recommend`, as a user runs it."""

import sys

import pytest

from envdoctor.toml import parse_toml
from support.cli import run_envdoctor
from support.environments import fake_environment
from support.nvidia_stand_in import V100, simulated_machine

TARGET = ("--python-version", "3.12", "--target-platform", "linux-x86_64", "--target-glibc", "2.35")
H100 = ("--target-gpu", "H100", "--target-driver")


def recommend(*args, form="json", **options):
    return run_envdoctor("recommend", *TARGET, *args, "--format", form, **options)


@pytest.mark.parametrize(
    ("args", "variant", "packages"),
    [
        (("PyTorch<2.6", "Torch_Vision", *H100, "550"), "cu124", {"torch": "2.5.1", "torchvision": "0.20.1"}),
        (("torch<2.8", "--target-driver", "470"), "cu118", {"torch": "2.7.1"}),
        (("torch<2.14", "--target-gpu", "MI300X"), "rocm7.2", {"torch": "2.13.0"}),
        (("torch-tensorrt", *H100, "550"), "cu128", {"torch": "2.8.0", "torch-tensorrt": "2.8.0"}),
        (("torch-tensorrt==2.9.0", *H100, "580"), "cu130", {"torch": "2.9.1", "torch-tensorrt": "2.9.0"}),
        (
            ("vllm", *H100, "535"),
            "cu128",
            {"torch": "2.10.0", "vllm": "0.19.1", "torchvision": "0.25.0", "torchaudio": "2.10.0"},
        ),
    ],
)
def test_a_target(args, variant, packages):
    result = recommend(*args)
    assert (result.returncode, result.json["variant"], result.json["packages"]) == (0, variant, packages)


def test_this_machines_gpu_counts_even_when_hidden(tmp_path):
    machine = simulated_machine(tmp_path, (V100,), "580.65.06")
    result = recommend(env={**machine, "CUDA_VISIBLE_DEVICES": ""}).json
    assert result["variant"] == "cu126"
    assert "has no code for Tesla V100" in result["passed_over"][0]["reason"]


def test_no_gpu_gives_the_cpu_build_unless_a_package_needs_cuda(tmp_path):
    machine = simulated_machine(tmp_path, (), None, libcuda=False, nodes=())
    empty = ("--python", fake_environment(tmp_path, None).python)
    assert "this is the CPU build" in recommend("torch-xla[tpu]", *empty, form="text", env=machine).stdout
    assert recommend("vllm", env=machine).json["variant"].startswith("cu")


def test_a_gpu_alone_is_told_its_driver():
    result = recommend("--target-gpu", "V100").json
    assert result["minimum_driver"] == "525.60.13"
    assert "up to branch 580" in result["notes"][0]


def test_what_vllm_pins_comes_from_the_variants_index():
    first, second = recommend("vllm<0.10", "--target-gpu", "RTX 5090").json["commands"]
    assert "torchvision==0.22.0+cu128" in first
    assert first.endswith("--index-url https://download.pytorch.org/whl/cu128")
    assert second.endswith(" vllm==0.9.2")


def test_an_installed_cpu_build_is_replaced_without_being_imported(tmp_path):
    environment = fake_environment(tmp_path, "2.5.1+cpu", init="raise SystemExit(9)")
    environment.add("torchaudio", "2.5.1+cpu")
    result = run_envdoctor("recommend", "torch==2.5.1", *H100, "550", "--python", environment.python, "--format=json")
    assert any("reinstall --no-deps torch==2.5.1" in command for command in result.json["commands"])
    assert result.json["packages"]["torchaudio"] == "2.5.1"


def test_a_gpu_build_stays_one_on_a_machine_without_a_gpu(tmp_path):
    machine = simulated_machine(tmp_path, (), None, libcuda=False, nodes=())
    result = run_envdoctor("recommend", "--python", fake_environment(tmp_path).python, "--format=json", env=machine)
    assert result.json["variant"].startswith("cu")


def test_a_torch_that_needs_numpy_1_comes_with_it():
    assert "numpy==1.26.4" in recommend("torch<2.3", "torchvision", *H100, "550", form="requirements").stdout.split()


def test_neuron_comes_from_its_own_index():
    args, url = ("torch_neuronx", *H100, "580"), "https://pip.repos.neuron.amazonaws.com"
    assert f"--extra-index-url {url}" in recommend(*args).json["commands"][-1]
    uv = parse_toml(recommend(*args, form="uv").stdout)["tool"]["uv"]
    assert {"name": uv["sources"]["neuronx-cc"]["index"], "url": url} in uv["index"]


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        (("torch<2.6", "--target-gpu", "RTX 5090"), "has no code for RTX 5090"),
        (("--target-gpu", "B200", "--target-driver", "535"), "needs driver 570"),
        (("--target-gpu", "V100", "--target-driver", "595"), "last branch is 580"),
        (("torch<2.6", "vllm>=0.20"), "vllm>=0.20 takes torch 2.11.0"),
        (("vllm", "--target-gpu", "MI300X"), "not for a ROCm build"),
        (("torch-xla>=2.9", "--target-glibc", "2.34"), "needs glibc 2.35"),
        (("torchvision==9",), "knows no wheel of torchvision==9"),
    ],
)
def test_a_collision_is_named(args, reason):
    result = recommend(*args, form="text")
    assert result.returncode == 1
    assert reason in " ".join(result.stdout.split())


def test_a_collision_leaves_the_requirements_file_alone(tmp_path):
    (path := tmp_path / "requirements.txt").write_text("torch\n")
    result = recommend("torch==9", "-o", path, form="requirements")
    assert (result.returncode, path.read_text()) == (1, "torch\n")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("torchvison",), "did you mean torchvision"),
        (("torch<",), "is not a package"),
        (("torch @ file:///tmp/torch.whl",), "no URL"),
        (("--python-version", "312"), "such as 3.12"),
        (("--target-gpu", "H100", "--target-gpu", "MI300X"), "two vendors"),
    ],
)
def test_bad_usage(args, message):
    result = recommend(*args)
    assert (result.returncode, message in result.stderr) == (2, True)


def test_an_old_tritons_undeclared_setuptools_is_installed_where_it_is_absent(tmp_path):
    environment = fake_environment(tmp_path, "2.6.0+cpu")
    options = ("--python", environment.python, "--target-gpu", "A100", "--target-driver", "570", "--format", "json")

    def adds_it(*command):
        return "setuptools==" in " ".join(run_envdoctor(*command, *options).json["commands"])

    # From Python 3.12 this torch requires setuptools itself.
    assert adds_it("recommend", "torch==2.6.0") == adds_it("fix", "--quick") == (sys.version_info < (3, 12))
    assert not adds_it("recommend", "torch==2.7.1")
    environment.add("setuptools", "80.0.0", files={"setuptools/__init__.py": ""})
    assert not adds_it("recommend", "torch==2.6.0")


@pytest.mark.parametrize(("gpu", "explicit"), [("V100", True), ("MI300X", False), ("xe2-hpg", False)])
def test_uv_may_look_in_torchs_index_for_a_triton_that_pypi_lacks(gpu, explicit):
    [index] = parse_toml(recommend("--target-gpu", gpu, form="uv").stdout)["tool"]["uv"]["index"]
    assert index.get("explicit", False) == explicit
