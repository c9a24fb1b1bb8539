"""A build machine with no GPU, judging for one that has. The packages are stand-ins, but for Triton and its ptxas."""

import shutil

import pytest

from support.cli import check_quickly, run_envdoctor
from support.environments import CU130_ARCHS, fake_environment
from support.nvidia_stand_in import H100, add_libcuda, simulated_machine
from support.probing import write_files
from support.real_environments import private_environment, triton_pins

TARGET = ("--target-gpu", "H100", "--target-driver", "535")
DEVICE = ("--require", "device")
COMPILE = ("--require", "compile")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    environment = private_environment(tmp_path_factory.mktemp("image"), *triton_pins("3.1.0"))
    environment.add_torch("2.5.1+cu124", requires=["triton==3.1.0"])
    return environment


@pytest.fixture
def builder(tmp_path):
    """A container with no libcuda, NVML or device nodes."""
    return simulated_machine(tmp_path, gpus=[], driver=None, nvml=None, libcuda=False, container=True)


def test_what_the_runtime_injects_is_no_fault_and_is_named_as_unproven(image, builder):
    arguments = (*TARGET, *DEVICE, *COMPILE, "--require", "distributed", "--require", "import", "--fail-on", "warning")
    result = check_quickly(image, *arguments, env=builder)
    assert (result.returncode, result.json["status"]) == (0, "ok")
    unproven = {gap["check"]: gap["reason"] for gap in result.json["not_checked"]}
    assert set(unproven) == {"target:device", "target:compile", "target:distributed"}
    assert "/dev/shm" in unproven["target:distributed"]
    text = run_envdoctor("check", "--quick", "--python", image.python, *arguments, env=builder).stdout
    assert "unproven without the device" in text


@pytest.mark.parametrize(
    ("torch", "archs", "cause"),
    [
        (None, (), "torch-missing"),
        ("2.5.1+cpu", (), "torch-cpu-build"),
        ("2.5.1+rocm6.2", (), "torch-wrong-vendor"),
        ("2.5.1+cu124", ("sm_70", "sm_80"), "gpu-arch-unsupported"),
        ("2.9.0+cu130", CU130_ARCHS, "driver-too-old"),
    ],
)
def test_a_torch_that_cannot_run_there_fails(tmp_path, builder, torch, archs, cause):
    result = check_quickly(fake_environment(tmp_path, torch, archs=archs), *TARGET, *DEVICE, env=builder)
    assert (result.returncode, result.ids("error")) == (1, [cause])
    assert result.json["capabilities"]["distributed"]["state"] != "works"


@pytest.mark.parametrize(("gpu", "code"), [("H100", 0), ("RTX 4090", 1)])
def test_cuda_compat_bridges_a_major_on_data_centre_gpus_only(tmp_path, builder, gpu, code):
    builder["LD_LIBRARY_PATH"] = add_libcuda(tmp_path / "cuda/compat", "580.65.06")
    environment = fake_environment(tmp_path, "2.9.0+cu130", archs=CU130_ARCHS)
    result = check_quickly(environment, "--target-gpu", gpu, "--target-driver", "535", *DEVICE, env=builder)
    assert result.returncode == code, result.json["findings"]


def test_an_image_requirement_that_the_driver_fails(image, builder):
    result = check_quickly(image, *TARGET, *DEVICE, env=builder | {"NVIDIA_REQUIRE_CUDA": "cuda>=12.4"})
    assert (result.returncode, result.ids("error")) == (1, ["driver-too-old"])
    allowed = "cuda>=12.4 brand=tesla,driver>=535,driver<536"
    assert check_quickly(image, *TARGET, *DEVICE, env=builder | {"NVIDIA_REQUIRE_CUDA": allowed}).returncode == 0


def test_a_stub_libcuda_on_the_loader_path(image, builder, tmp_path):
    builder["LD_LIBRARY_PATH"] = add_libcuda(tmp_path / "stubs", "stub")
    result = check_quickly(image, *TARGET, *DEVICE, env=builder)
    assert (result.returncode, result.ids("error")) == (1, ["driver-stub"])


def test_a_triton_that_cannot_compile_for_one_of_several_gpus(tmp_path, builder):
    environment = private_environment(tmp_path, *triton_pins("3.1.0"))
    environment.add_torch("2.5.1+cu128", archs=CU130_ARCHS)
    gpus = ("--target-gpu", "H100", "--target-gpu", "RTX 5090")
    result = check_quickly(environment, *gpus, "--target-driver", "570", *COMPILE, env=builder)
    assert (result.returncode, result.ids("error")) == (1, ["triton-ptxas-arch"])


def test_no_triton_fails_only_when_compile_is_required(tmp_path, builder):
    environment = fake_environment(tmp_path)
    assert check_quickly(environment, *TARGET, *DEVICE, env=builder).returncode == 0
    assert check_quickly(environment, *TARGET, *COMPILE, env=builder).ids("error") == ["triton-missing"]


@pytest.mark.parametrize(("required", "code"), [("device", 0), ("compile", 1), ("build", 1)])
def test_no_compiler_fails_only_what_needs_one(image, builder, tmp_path, required, code):
    result = check_quickly(image, *TARGET, "--require", required, env=builder | {"PATH": tmp_path})
    assert result.returncode == code
    assert ("triton-build-tools" in result.ids("error")) == (required == "compile")


def test_no_python_headers_fail_compile(image, builder, tmp_path):
    """A Python home with the standard library and no `include`."""
    (tmp_path / "home/bin").mkdir(parents=True)
    real = image.python.resolve()
    (tmp_path / "home/lib").symlink_to(real.parents[1] / "lib")
    shutil.copy(real, tmp_path / "home/bin/python")
    headless = type(image)(tmp_path / "home")
    result = check_quickly(headless, *TARGET, *COMPILE, env=builder | {"PYTHONPATH": image.site})
    assert result.returncode == 1
    assert "Python.h" in str(result.finding("triton-build-tools")["evidence"])


def test_requiring_a_device_with_no_target_fails_and_says_what_to_pass(image, builder):
    result = check_quickly(image, *DEVICE, env=builder)
    assert (result.returncode, result.ids("error")) == (1, ["no-accelerator"])
    assert "--target-gpu" in result.finding("no-accelerator")["fixes"][0]["summary"]


@pytest.mark.parametrize(("half", "said"), [(TARGET[:2], "no driver was named"), (TARGET[2:], "no GPU was named")])
def test_half_a_target_says_what_was_left_open(image, builder, half, said):
    result = check_quickly(image, *half, *DEVICE, env=builder)
    assert result.returncode == 0
    assert said in result.json["capabilities"]["device"]["detail"]


@pytest.mark.parametrize(
    "arguments",
    [DEVICE, ("--require", "distributed"), (*DEVICE, "--ignore", "driver-too-old", "--target-driver", "470")],
)
def test_an_unreadable_arch_list_fails_closed(tmp_path, builder, arguments):
    environment = fake_environment(tmp_path, "2.5.0a0+git1234567", cuda="12.4", archs=())
    result = check_quickly(environment, *TARGET, *arguments, env=builder)
    assert (result.returncode, result.json["status"]) == (3, "incomplete")


@pytest.mark.parametrize("answer", ["exit 1", "echo 'Cuda compilation tools, release 12.4, V12.4.99'; exit 7"])
def test_a_ptxas_that_gives_no_usable_answer_never_passes(image, builder, tmp_path, answer):
    script = f"#!/bin/sh\n[ $1 = --version ] && echo 'Cuda compilation tools, release 12.4' && exit\n{answer}\n"
    write_files(tmp_path, {"ptxas": script})
    result = check_quickly(image, *TARGET, *COMPILE, env=builder | {"TRITON_PTXAS_PATH": tmp_path / "ptxas"})
    assert result.returncode in (1, 3), result.json["snapshot"]["triton"]
    assert result.json["capabilities"]["compile"]["state"] != "works"


@pytest.mark.parametrize("rule", ["1 / 0", "PLUGIN = Plugin((check('x', what='', why='', fix='')(lambda _: 1 / 0),))"])
def test_a_crashed_plugin_or_check_fails_closed(image, builder, tmp_path, rule):
    entry = "[envdoctor.checks]\nbad = bad:PLUGIN\n"
    write_files(tmp_path / "p", {"bad.py": f"from envdoctor import *\n{rule}\n", "b.dist-info/entry_points.txt": entry})
    result = check_quickly(image, *TARGET, *DEVICE, env=builder | {"PYTHONPATH": tmp_path / "p"})
    assert result.returncode == 3
    assert "ZeroDivisionError" in result.json["crashes"][0]["reason"]


def test_a_time_out_fails_closed(tmp_path, builder):
    environment = fake_environment(tmp_path, init="import time; time.sleep(600)")
    result = run_envdoctor("check", "--python", environment.python, "--timeout", "2", *TARGET, *DEVICE, env=builder)
    assert result.returncode == 3
    assert "timed out" in result.stdout


def test_the_target_comes_from_a_report_of_the_real_machine(image, builder, tmp_path):
    there = simulated_machine(tmp_path / "there", gpus=[H100, H100], driver="535.104.05")
    saved = tmp_path / "there.json"
    saved.write_text(check_quickly(image, env=there | {"CUDA_VISIBLE_DEVICES": ""}).stdout)
    target = check_quickly(image, "--target-from", saved, env=builder).json["snapshot"]["target"]
    assert target == {"gpus": [{"name": H100.name, "arch": "sm_90"}], "driver": "535.104.05"}
    older = check_quickly(image, "--target-from", saved, "--target-driver", "470", env=builder)
    assert older.ids("error") == ["driver-too-old"]


PASTE = "name, driver_version\nNVIDIA GeForce RTX 5090, 570.86.16\n"


@pytest.mark.parametrize(
    ("command", "said"), [("check", "gpu-arch-unsupported"), ("fix", "+cu12"), ("recommend", "cu12")]
)
def test_a_paste_reaches_each_command(image, builder, command, said):
    quick = ["--quick"] * (command != "recommend")
    result = run_envdoctor(command, *quick, "--python", image.python, "--target-from", "-", stdin=PASTE, env=builder)
    assert "RTX 5090" in result.stdout, result.stderr
    assert said in result.stdout


def test_a_report_without_a_gpu_is_no_target(image, builder, tmp_path):
    (tmp_path / "here.json").write_text(check_quickly(image, env=builder).stdout)
    result = check_quickly(image, "--target-from", tmp_path / "here.json", env=builder)
    assert result.returncode == 2
    assert "here.json names no GPU" in result.stderr


def test_a_saved_report_does_not_vouch_for_a_gpu_that_it_never_tried(image, builder, tmp_path):
    saved = tmp_path / "h100.json"
    saved.write_text(check_quickly(image, *TARGET, *COMPILE, env=builder).stdout)
    assert run_envdoctor("explain", saved, *TARGET, *COMPILE).returncode == 0
    assert run_envdoctor("explain", saved, "--target-gpu", "A100", *TARGET[2:], *COMPILE).returncode == 3


@pytest.mark.parametrize(
    ("torch", "options", "reason"),
    [
        ("1.12.1", {"cuda": "10.2", "archs": ()}, "not known which GPUs torch 1.12.1"),
        ("2.5.0a0+git1234567", {"cuda": "12.4", "archs": ()}, "not known which GPUs"),
        ("2.40.0+cu140", {}, "no driver for CUDA 14.0"),
        (None, {}, "there is no torch"),
    ],
)
def test_a_target_that_was_not_judged_never_passes(tmp_path, builder, torch, options, reason):
    python = fake_environment(tmp_path, torch, **options).python
    result = run_envdoctor("check", "--quick", "--python", python, *TARGET, env=builder)
    assert result.returncode == 3
    assert reason in " ".join(result.stdout.partition("cannot tell whether it runs on the target")[2].split())


@pytest.mark.parametrize("version", ["1.7.1", "1.12.1", "2.40.0"])
def test_a_pinned_torch_outside_the_tables_is_cannot_tell(version):
    result = run_envdoctor("explain", "-", *TARGET, stdin=f"torch=={version}\n")
    assert (result.returncode, "cannot tell" in result.stdout) == (3, True)


@pytest.mark.parametrize(
    ("gpu", "drivers", "failing"),
    [
        ("A100", ("470", "580"), ["driver 470"]),
        ("A100", ("580", "470"), ["driver 470"]),
        ("V100", ("535", "595", "550"), ["driver 595"]),
        ("A100", ("535", "580", "535"), []),
    ],
)
def test_every_driver_is_judged_also_when_the_report_is_read_back(image, builder, tmp_path, gpu, drivers, failing):
    flags = [word for driver in drivers for word in ("--target-driver", driver)]
    result = check_quickly(image, "--target-gpu", gpu, *flags, env=builder)
    (tmp_path / "saved.json").write_text(result.stdout)
    for each in (result, run_envdoctor("explain", tmp_path / "saved.json", "--format", "json")):
        assert each.returncode == bool(failing)
        assert [target["name"] for target in each.json["targets"] if target["status"] == "error"] == failing


def test_the_configuration_takes_a_list_of_drivers(image, builder, tmp_path):
    (tmp_path / "gate.toml").write_text('[targets]\npool = { gpu = "A100", driver = [470, "580.65.06"] }\n')
    result = check_quickly(image, "--config", tmp_path / "gate.toml", env=builder)
    assert result.finding("driver-too-old")["targets"] == ["pool (driver 470)"]


def test_every_file_is_a_target(image, builder, tmp_path):
    write_files(tmp_path, {"new.csv": PASTE, "old.csv": "name, driver_version\nNVIDIA A100-SXM4-40GB, 535.104.05\n"})
    result = check_quickly(image, "--target-from", "new.csv", "--target-from", "old.csv", env=builder, cwd=tmp_path)
    assert [target["status"] for target in result.json["targets"]] == ["error", "ok"]


def test_a_failed_compile_for_a_target_is_no_observation_of_its_device(image, builder):
    result = run_envdoctor("check", "--python", image.python, "--target-gpu", "RTX 5090", "--format=json", env=builder)
    bases = {name: each["basis"] for name, each in result.json["capabilities"].items() if each["state"] == "broken"}
    assert (bases["device"], bases["distributed"], bases["compile"]) == ("inspected", "inspected", "observed")
    assert result.finding("gpu-arch-unsupported")["basis"] == "inspected"
