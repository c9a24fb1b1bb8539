"""Compatibility rules, on snapshots written by hand."""

from dataclasses import replace

import pytest

from envdoctor.model.fix import Install
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.nvidia import DeviceNode, Libcuda, Nvidia
from envdoctor.model.python import Distribution, Packages, Requirement
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.system import PciDevice, System
from envdoctor_checks.nvidia.checks import CHECKS
from support.environments import CU124_ARCHS, CU130_ARCHS
from support.snapshots import judge, snapshot

IDS = {check.id for check in CHECKS}
GTX_1080, V100 = Gpu("GTX 1080", arch="sm_61", index=0), Gpu("V100", arch="sm_70", index=0)
RTX_4090, H100 = Gpu("RTX 4090", arch="sm_89", index=1), Gpu("H100", arch="sm_90", index=1)
RTX_5090 = Gpu("RTX 5090", arch="sm_120", index=2)
CU124 = Torch("2.5.1+cu124", "cuda", "12.4", archs=CU124_ARCHS)
CU128 = Torch("2.11.0+cu128", "cuda", "12.8", archs=CU130_ARCHS)
CU130 = Torch("2.13.0+cu130", "cuda", "13.0", archs=CU130_ARCHS)
PTX_126 = Torch("2.6.0+cu126", "cuda", "12.6", archs=("sm_80", "compute_80"))
REQUIRE = "cuda>=12.8 brand=tesla,driver>=470,driver<471 brand=tesla,driver>=535,driver<536"


def ours(**facts):
    return [finding for finding in judge(snapshot(**facts)).findings if finding.id in IDS]


def found(**facts):
    return [f"{finding.severity} {finding.id}" for finding in ours(**facts)]


def live(*gpus, driver="580.65.06", **facts):
    return Nvidia(driver, gpus, gpus_source="nvml", driver_source="nvml", **facts)


@pytest.mark.parametrize(
    ("torch", "gpu", "driver", "errors"),
    [
        (CU128, H100, "535", []),
        (CU124, RTX_4090, "525", []),
        (CU124, RTX_4090, "525.53", ["driver-too-old"]),
        (CU130, H100, "575", ["driver-too-old"]),
        (CU130, H100, "700", []),
        (CU128, RTX_5090, "550", ["driver-too-old"]),
        (CU124, RTX_5090, None, ["gpu-arch-unsupported"]),
        (CU130, V100, "580", ["gpu-arch-unsupported"]),
        (CU124, V100, "580", []),
        (CU124, V100, "590", ["gpu-arch-unsupported"]),
        (PTX_126, H100, "550", ["driver-ptx-too-new"]),
        (PTX_126, H100, "555", []),
        (PTX_126, RTX_4090, "535", []),
        (PTX_126, H100, "520", ["driver-too-old"]),
        (replace(CU130, cuda="14.0"), H100, "580", []),
    ],
)
def test_torch_gpu_and_driver(torch, gpu, driver, errors):
    findings = ours(torch=torch, target=Target((gpu,), driver))
    assert [(finding.severity, finding.id) for finding in findings] == [("error", error) for error in errors]
    assert all(finding.fixes for finding in findings)


@pytest.mark.parametrize(
    ("variables", "gpu", "driver", "starts"),
    [
        ({"NVIDIA_REQUIRE_CUDA": REQUIRE}, H100, "535", True),
        ({"NVIDIA_REQUIRE_CUDA": REQUIRE}, H100, "550.54.14", False),
        ({"NVIDIA_REQUIRE_CUDA": REQUIRE}, RTX_4090, "535", False),
        ({"NVIDIA_REQUIRE_CUDA": REQUIRE}, RTX_4090, "570", True),
        ({"NVIDIA_REQUIRE_CUDA": REQUIRE, "NVIDIA_DISABLE_REQUIRE": "true"}, RTX_4090, "535", True),
        ({"NVIDIA_REQUIRE_CUDA": "driver>=535.104"}, H100, "535", True),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.8 brand=vcs,driver>=535,driver<536"}, H100, "535", True),
        ({"NVIDIA_REQUIRE_ARCH": "arch>=9.0"}, RTX_4090, "535", False),
    ],
)
def test_the_requirement_of_the_image(variables, gpu, driver, starts):
    findings = found(torch=CU128, target=Target((gpu,), driver), variables=variables)
    assert findings == ([] if starts else ["error driver-too-old"])


@pytest.mark.parametrize(("driver", "severity"), [("535.104.05", "info"), ("560.35.03", "warning")])
def test_cuda_compat_is_trusted_only_on_the_branches_listed_for_it(driver, severity):
    compat = Libcuda("/usr/local/cuda/compat/libcuda.so.1", "compat", version="580.65.06")
    assert found(torch=CU130, nvidia=live(H100, driver=driver, libcuda=compat)) == [f"{severity} driver-too-old"]
    (finding,) = ours(torch=CU130, nvidia=live(H100, driver=driver))
    assert any("cuda-compat-13-0" in fix.summary for fix in finding.fixes) == (severity == "info")


@pytest.mark.parametrize(("device", "branch"), [(0x102D, "470"), (0x1B80, "580")])
def test_an_old_gpu_without_a_driver_is_sent_to_its_last_branch(device, branch):
    nvidia = Nvidia(gpus=(Gpu("NVIDIA GPU", index=0),), gpus_source="pci")
    pci = (PciDevice(address="0000:01:00.0", vendor=0x10DE, device=device, device_class=0x030200),)
    (finding,) = ours(torch=None, nvidia=nvidia, pci=pci)
    assert f"install NVIDIA driver {branch}," in finding.fixes[0].summary


def test_volta_is_never_sent_to_a_driver_that_dropped_it():
    torch = Torch("2.15.0+cu132", "cuda", "13.2", archs=("compute_70",))
    (finding,) = ours(torch=torch, nvidia=live(V100))
    assert finding.id == "driver-ptx-too-new"
    assert not any("install NVIDIA driver" in fix.summary for fix in finding.fixes)


def test_an_old_display_card_is_a_risk_but_an_unsupported_main_gpu_is_an_error():
    (finding,) = ours(torch=CU130, nvidia=live(GTX_1080, RTX_4090))
    assert (finding.severity, finding.blocks) == ("warning", ())
    assert "export CUDA_VISIBLE_DEVICES=1" in finding.fixes[0].commands
    assert found(torch=CU124, nvidia=live(RTX_4090, RTX_5090)) == ["error gpu-arch-unsupported"]
    assert found(torch=CU130, nvidia=live(replace(GTX_1080, visible=False), RTX_4090)) == []


def test_a_cudnn_that_dropped_the_gpu():
    pin = Requirement("nvidia-cudnn-cu12", "==9.1.0.70")
    packages = Packages((Distribution("torch", "2.5.1", requires=(pin,)), Distribution(pin.name, "9.12.0.46")))
    (finding,) = ours(torch=CU124, nvidia=live(V100), packages=packages)
    assert finding.fixes[0].steps == (Install((str(pin),)),)
    assert found(torch=CU124, nvidia=live(H100), packages=packages) == []


def test_pasted_text_is_judged_by_the_matrix_but_a_nightly_is_not():
    nvidia = Nvidia("570.86.15", (RTX_5090,))
    (finding,) = ours(origin="pasted", torch=Torch("2.5.1+cu124", "cuda", "12.4"), nvidia=nvidia)
    assert (finding.id, finding.severity, finding.basis) == ("gpu-arch-unsupported", "error", "documented")
    assert found(origin="pasted", torch=Torch("2.5.0a0+872d972.nv24.08", "cuda", "12.4"), nvidia=nvidia) == []
    assert found(origin="pasted", torch=CU124, nvidia=Nvidia(None, (H100,))) == []
    assert found(origin="pasted", torch=CU130, nvidia=Nvidia("535.104.05")) == ["error driver-too-old"]


@pytest.mark.parametrize("torch", [None, Torch("2.5.1+cpu", "cpu")])
def test_a_driver_fault_is_a_warning_without_a_cuda_torch(torch):
    assert found(torch=torch, nvidia=Nvidia(nvml_error=18)) == ["warning driver-library-mismatch"]


def test_a_stray_nvml_beside_a_matching_libcuda_only_endangers_nccl():
    nvidia = Nvidia("560.35.03", (H100,), nvml_error=18, libcuda=Libcuda("/lib/libcuda.so.1", version="560.35.03"))
    (finding,) = ours(torch=CU124, nvidia=nvidia)
    assert (finding.severity, finding.blocks) == ("warning", ("distributed",))


def test_closed_nodes_count_unless_they_are_the_gpus_of_other_jobs():
    closed, partly = (DeviceNode("nvidiactl", False),), (DeviceNode("nvidia0", False), DeviceNode("nvidia1"))
    assert found(torch=CU124, nvidia=live(H100, nodes=closed)) == ["error gpu-not-exposed"]
    assert found(torch=CU124, nvidia=live(H100, nodes=partly)) == []


@pytest.mark.parametrize("system", [System("windows"), System("linux", wsl=True, family=("ubuntu",))])
def test_windows_and_wsl_need_a_windows_driver(system):
    libcuda = Libcuda("/usr/lib/wsl/lib/libcuda.so.1")
    assert found(torch=CU124, system=system, nvidia=live(RTX_4090, driver="551.61", libcuda=libcuda)) == []
    (finding,) = ours(torch=CU124, system=system, nvidia=live(RTX_4090, driver="526.98", libcuda=libcuda))
    assert "in Windows" in finding.fixes[-1].summary


@pytest.mark.parametrize(("code", "cause"), [(802, "fabric-manager"), (803, "driver-library-mismatch")])
def test_the_error_of_a_failed_start_names_its_cause(code, cause):
    detail = f"RuntimeError: Unexpected error from cudaGetDeviceCount(). Error {code}: ..."
    smoke = (SmokeResult("devices", "cuda", "device", "failed", detail),)
    report = judge(snapshot(torch=CU124, nvidia=live(H100), smoke=smoke))
    assert [(finding.id, finding.basis) for finding in report.findings] == [(cause, "observed")]


def test_work_on_the_gpu_withdraws_a_prediction_but_not_one_about_a_target():
    smoke = (SmokeResult("matmul", "cuda:0", "device", "passed"),)
    assert found(torch=CU124, nvidia=live(RTX_5090), smoke=smoke) == []
    assert found(torch=CU124, target=Target((RTX_5090,)), smoke=smoke) == ["error gpu-arch-unsupported"]


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("/usr/local/cuda/lib64/stubs/libcuda.so.1", r"sudo sed -i '/\/stubs/d' /etc/ld.so.conf.d/*.conf"),
        ("/opt/a b;c/libcuda.so.1", "sudo rm -- '/opt/a b;c/libcuda.so.1'"),
    ],
)
def test_a_stub_that_the_loader_finds_by_itself(path, command):
    (finding,) = ours(torch=CU124, nvidia=live(H100, libcuda=Libcuda(path, "stub")))
    assert list(finding.fixes[0].commands) == [command, "sudo ldconfig"]
