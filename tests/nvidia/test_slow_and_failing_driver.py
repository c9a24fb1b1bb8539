"""Slow is not hung, one failed query loses only its own fact, and a reboot is advised only where one helps."""

from dataclasses import replace

import pytest

from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.nvidia import GpuState, Nvidia
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.probes.packs import probe_nvidia
from support.cli import check_quickly
from support.environments import fake_environment
from support.nvidia_stand_in import A100, H100, simulated_machine
from support.probing import run_probe
from support.snapshots import ids, judge, snapshot

CU124 = Torch("2.5.1+cu124", "cuda", "12.4", archs=("sm_80", "sm_90"))
GPUS = (Gpu("H100", arch="sm_90", index=0), Gpu("H100", arch="sm_90", index=1))


def advice(report):
    return " ".join(f"{fix.summary} {fix.commands}" for finding in report.findings for fix in finding.fixes)


@pytest.mark.parametrize(
    "machine", [{"nvml": "hang"}, {"nvml": None, "files": {"bin/nvidia-smi": "#!/bin/sh\nsleep 99"}}]
)
def test_a_silent_driver_is_a_time_out(tmp_path, machine):
    nvidia = run_probe(probe_nvidia, simulated_machine(tmp_path, **machine), timeout=0.5)
    report = judge(snapshot(torch=CU124, nvidia=nvidia))
    assert (report.exit_code, report.capabilities[1].state) == (3, "not-checked")
    assert "gave no answer in 0.5 s" in report.findings[0].evidence[0]
    assert "persistence mode" in advice(report)
    assert "reboot" not in advice(report)
    assert judge(snapshot(torch=CU124, nvidia=nvidia, target=Target(GPUS, "560"))).exit_code == 0


@pytest.mark.heavy
def test_a_slow_driver_is_waited_for_and_the_user_is_told(tmp_path):
    machine = simulated_machine(tmp_path, [H100] * 8) | {"STAND_IN_WAKING_SECONDS": 12}
    result = check_quickly(fake_environment(tmp_path), "--require", "device", env=machine)
    assert result.returncode == 0
    assert "still waiting for NVML; it has 300 s (--timeout)" in result.stderr


@pytest.mark.parametrize("how", ["999", "crash"])
def test_one_failed_query_loses_only_its_own_fact(tmp_path, how):
    machine = simulated_machine(tmp_path, [H100, A100]) | {
        "STAND_IN_GPU0_FAIL_NAME": how,
        "STAND_IN_GPU1_FAIL_MEMORY": how,
    }
    nvidia = run_probe(probe_nvidia, machine)
    assert [(gpu.name, gpu.arch, gpu.memory) for gpu in nvidia.gpus] == [
        ("NVIDIA GPU", "sm_90", 80 << 30),
        (A100.name, "sm_80", None),
    ]
    assert (nvidia.driver, nvidia.hung, nvidia.states[1].compute_mode) == ("560.35.03", False, "default")
    report = judge(snapshot(torch=CU124, nvidia=nvidia), require=["device"])
    assert (report.exit_code, "driver-unresponsive" in ids(report)) == (0, how == "crash")


def test_mig_instances_that_cannot_be_listed_are_not_absent(tmp_path):
    machine = simulated_machine(tmp_path, [replace(A100, mig_instances=2)])
    machine |= {"STAND_IN_GPU0_FAIL_MIG": "4", "CUDA_VISIBLE_DEVICES": "MIG-abcd0064"}
    assert "gpu-not-exposed" not in ids(judge(snapshot(torch=CU124, nvidia=run_probe(probe_nvidia, machine))))


def test_where_nvml_crashes_at_once_cuda_has_the_last_word(tmp_path):
    nvidia = run_probe(probe_nvidia, simulated_machine(tmp_path, [], nvml="crash"))
    assert not nvidia.hung
    untried = judge(snapshot(torch=CU124, nvidia=nvidia))
    assert (ids(untried), untried.capabilities[1].state) == (["driver-unresponsive"], "not-checked")
    assert "reboot" not in advice(untried)
    tried = judge(snapshot(torch=CU124, nvidia=nvidia, smoke=(SmokeResult("matmul", "cuda:0", "device", "passed"),)))
    assert (tried.status, tried.capabilities[1].state) == ("ok", "works")


@pytest.mark.parametrize(
    ("errors", "status", "reboot"),
    [((None, 15), "error", True), ((None, 999), "warning", False), ((999, 999), "error", False)],
)
def test_only_a_gpu_that_nvml_calls_lost_needs_a_reboot(errors, status, reboot):
    states = tuple(GpuState(index, error) for index, error in enumerate(errors))
    report = judge(snapshot(torch=CU124, nvidia=Nvidia("560.35.03", GPUS, gpus_source="nvml", states=states)))
    assert (report.status, "reboot" in advice(report)) == (status, reboot)


@pytest.mark.parametrize(
    ("libraries", "on_disk", "reboot"),
    [("570.86.15", "560.35.03", False), ("550.54.14", "550.54.14", True), ("550.54.14", "", False)],
)
def test_a_reboot_helps_a_mismatch_only_if_it_would_load_the_matching_module(tmp_path, libraries, on_disk, reboot):
    files = {"sbin/modinfo": f"#!/bin/sh\necho {on_disk}"}
    nvidia = run_probe(probe_nvidia, simulated_machine(tmp_path, libraries=libraries, nvml=18, files=files))
    report = judge(snapshot(torch=CU124, nvidia=nvidia))
    assert (ids(report, "error"), "reboot" in advice(report)) == (["driver-library-mismatch"], reboot)
