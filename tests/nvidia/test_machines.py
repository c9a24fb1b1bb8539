"""The real command on simulated machines: each fault, and the healthy machine that resembles it."""

from dataclasses import replace
from pathlib import Path

import pytest

from envdoctor_checks.nvidia.checks import CHECKS
from support.cli import check_quickly
from support.environments import CU130_ARCHS, fake_environment
from support.nvidia_stand_in import A100, GTX_1080, H100, RTX_4090, RTX_5090, add_libcuda, simulated_machine

IDS = {check.id for check in CHECKS}
WSL = {"proc/sys/kernel/osrelease": "5.15.153.1-microsoft-standard-WSL2"}


@pytest.fixture(scope="module")
def cu124(tmp_path_factory):
    return fake_environment(tmp_path_factory.mktemp("cu124"))


@pytest.fixture(scope="module")
def cu130(tmp_path_factory):
    return fake_environment(tmp_path_factory.mktemp("cu130"), "2.13.0+cu130", archs=CU130_ARCHS)


def found(result):
    assert result.returncode in (0, 1), result.stdout + result.stderr
    return [f"{finding['severity']} {finding['id']}" for finding in result.json["findings"] if finding["id"] in IDS]


def commands(result, finding_id):
    return [command for fix in result.finding(finding_id)["fixes"] for command in fix["commands"]]


def first_on_path(machine, folder):
    return {**machine, "LD_LIBRARY_PATH": f"{folder}:{machine['LD_LIBRARY_PATH']}"}


HEALTHY = {
    "older driver of the same major, in a container": {"driver": "535.104.05", "container": True},
    "driver libraries without a GPU": {"gpus": [], "driver": None, "libraries": "560.35.03", "nvml": 9},
    "fabric manager runs": {"gpus": [A100], "nvswitches": 6, "files": {"proc/9/comm": "nv-fabricmanage\n"}},
}
BROKEN = {
    "no driver": ({"driver": None}, "driver-missing", "nvidia-driver-580"),
    "nouveau": (
        {"driver": None, "libraries": "560.35.03", "nvml": 9, "bound_to": "nouveau"},
        "driver-missing",
        "blacklist",
    ),
    "open modules on Pascal": ({"gpus": [GTX_1080], "nvml": 9}, "driver-missing", "proprietary"),
    "driver dropped Pascal": (
        {"gpus": [GTX_1080], "driver": "590.44.01", "nvml": 9},
        "gpu-arch-unsupported",
        "nvidia-driver-580",
    ),
    "CUDA 11 driver": ({"gpus": [A100], "driver": "470.82.01"}, "driver-too-old", "cu118"),
    "upgrade without reboot": ({"libraries": "570.86.15", "nvml": 18}, "driver-library-mismatch", "sudo reboot"),
    "Linux driver in WSL": ({"files": WSL}, "driver-library-mismatch", "/usr/lib/wsl/lib"),
    "container without GPUs": (
        {"container": True, "nodes": (), "nvml": None, "libcuda": False},
        "gpu-not-exposed",
        "--gpus all",
    ),
    "container without libcuda": ({"container": True, "libcuda": False}, "gpu-not-exposed", "compute,utility"),
    "container lost its GPUs": ({"container": True, "nvml": 999}, "gpu-not-exposed", "daemon-reload"),
    "MIG without instances": ({"gpus": [replace(A100, mig_instances=0)]}, "gpu-not-exposed", "-mig 0"),
    "Blackwell": ({"gpus": [RTX_5090], "driver": "570.86.15"}, "gpu-arch-unsupported", "cu128"),
    "no fabric manager": ({"gpus": [A100], "nvswitches": 6}, "fabric-manager", "560.35.03"),
    "fabric pending": ({"gpus": [replace(H100, fabric_state=2)], "container": True}, "fabric-manager", "systemctl"),
    "lost GPU": ({"gpus": [RTX_4090, replace(RTX_4090, error=15)]}, "driver-unresponsive", "GPU 1"),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_machine(cu124, tmp_path, name):
    assert found(check_quickly(cu124, env=simulated_machine(tmp_path, **HEALTHY[name]))) == []


@pytest.mark.parametrize("name", BROKEN)
def test_one_fault_gives_one_error(cu124, tmp_path, name):
    machine, finding_id, words = BROKEN[name]
    result = check_quickly(cu124, env=simulated_machine(tmp_path, **machine))
    assert found(result) == [f"error {finding_id}"]
    assert result.finding(finding_id)["fixes"]
    assert words in str(result.finding(finding_id))


def test_blackwell_needs_the_open_modules(cu130, tmp_path):
    machine = simulated_machine(tmp_path, [RTX_5090], "580.65.06", open_module=False)
    result = check_quickly(cu130, env={**machine, "STAND_IN_COUNT": "0"})
    assert found(result) == ["error driver-missing"]
    assert "sudo apt install nvidia-driver-580-open" in commands(result, "driver-missing")


@pytest.mark.parametrize(
    ("value", "options", "severity"), [("", (), "info"), ("-1", ("--require", "device"), "error"), ("1", (), "error")]
)
def test_hiding_every_gpu(cu124, tmp_path, value, options, severity):
    result = check_quickly(cu124, *options, env={**simulated_machine(tmp_path), "CUDA_VISIBLE_DEVICES": value})
    assert found(result) == [f"{severity} gpu-not-exposed"]
    assert commands(result, "gpu-not-exposed") == ["unset CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize(
    ("card", "expected"), [(H100, "info driver-too-old"), (RTX_4090, "error driver-library-mismatch")]
)
def test_cuda_compat_works_only_on_data_centre_gpus(cu130, tmp_path, card, expected):
    compat = add_libcuda(tmp_path / "compat", "580.65.06")
    machine = first_on_path(simulated_machine(tmp_path, [card], "535.104.05"), compat)
    assert found(check_quickly(cu130, env=machine)) == [expected]


@pytest.mark.parametrize(("gpu", "expected"), [("H100", "info"), ("RTX 4090", "error")])
def test_an_image_with_cuda_compat_on_a_build_machine(cu130, tmp_path, gpu, expected):
    machine = simulated_machine(tmp_path, [], None)
    add_libcuda(Path(machine["ENVDOCTOR_SYSROOT"]) / "usr/local/cuda/compat", "580.65.06")
    result = check_quickly(cu130, "--target-gpu", gpu, "--target-driver", "535", env=machine)
    assert found(result) == [f"{expected} driver-too-old"]


def test_a_stub_counts_for_a_target_but_not_without_a_gpu(cu124, tmp_path):
    bare = simulated_machine(tmp_path, [], None)
    machine = first_on_path(bare, add_libcuda(tmp_path / "stubs", "stub"))
    result = check_quickly(cu124, "--target-gpu", "H100", env=machine)
    assert found(result) == ["error driver-stub"]
    assert commands(result, "driver-stub") == [f"export LD_LIBRARY_PATH={bare['LD_LIBRARY_PATH']}"]
    assert found(check_quickly(cu124, env=machine)) == []


def test_the_faults_of_this_machine_do_not_count_for_a_target(cu124, tmp_path):
    machine = simulated_machine(tmp_path, [RTX_5090], "470.82.01", libraries="570.86.15", nvml=18)
    assert found(check_quickly(cu124, "--target-gpu", "A100", "--target-driver", "525", env=machine)) == []
