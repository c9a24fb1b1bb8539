"""The real nvidia-ml-py against the stand-in, and each fallback."""

import json
from dataclasses import replace

import pytest

from envdoctor.model.codec import decode, encode
from envdoctor.model.gpu import Gpu
from envdoctor.model.nvidia import GpuState, KernelModule, Nvidia
from envdoctor.probes.devices import probe_pci
from envdoctor.probes.packs import probe_nvidia
from envdoctor_checks.nvidia.probe.listing import Device, with_visibility
from support.nvidia_stand_in import A100, H100, simulated_machine
from support.probing import run_probe, write_files
from support.snapshots import judge, snapshot

GIB = 1 << 30


def smi(script):
    return {"bin/nvidia-smi": f"#!/bin/sh\n{script}\n"}


def test_nvml_describes_the_machine_and_no_uuid_is_kept(tmp_path):
    cards = [replace(H100, fabric_state=3, compute_mode=3), replace(A100, mig_instances=2)]
    machine = simulated_machine(tmp_path, cards, "570.86.15")
    nvidia = run_probe(probe_nvidia, {**machine, "CUDA_VISIBLE_DEVICES": "MIG-abcd0065"})

    assert (nvidia.driver, nvidia.cuda, nvidia.gpus_source) == ("570.86.15", "12.8", "nvml")
    assert nvidia.gpus[0] == Gpu(H100.name, "nvidia", "sm_90", 0, 80 * GIB, 80 * GIB - (1 << 20), visible=False)
    assert nvidia.gpus[1].visible
    assert nvidia.states == (GpuState(0, None, None, "exclusive", "ready"), GpuState(1, None, 2, "default"))
    assert nvidia.module == KernelModule("570.86.15", is_open=True)
    assert (nvidia.libcuda.kind, nvidia.libcuda.version, nvidia.libcuda.cuda) == ("driver", "570.86.15", "12.8")
    assert "abcd00" not in json.dumps(encode(nvidia))
    assert decode(Nvidia, encode(nvidia)) == nvidia


def test_the_abandoned_pynvml_package_does_no_harm(tmp_path, monkeypatch):
    write_files(tmp_path, {"site/pynvml/__init__.py": "raise SystemExit(1)"})
    monkeypatch.syspath_prepend(tmp_path / "site")
    nvidia = run_probe(probe_nvidia, {**simulated_machine(tmp_path), "PYTHONPATH": tmp_path / "site"})
    assert nvidia.gpus_source == "nvml"


def test_an_old_nvidia_smi_stands_in_for_nvml(tmp_path):
    script = """case "$1" in *compute_cap*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2;; esac
        echo '470.82.01, GPU-1234, Tesla T4, 15360, [N/A]'"""
    nvidia = run_probe(probe_nvidia, simulated_machine(tmp_path, nvml=None, files=smi(script)))
    assert (nvidia.driver, nvidia.gpus_source) == ("470.82.01", "nvidia-smi")
    assert nvidia.gpus == (Gpu("Tesla T4", "nvidia", "sm_75", 0, 15 * GIB),)


def test_procfs_names_the_gpu_when_no_library_answers(tmp_path):
    files = {"proc/driver/nvidia/gpus/0000:01:00.0/information": "Model: \t\t NVIDIA A10G\nGPU UUID: GPU-1\n"}
    nvidia = run_probe(probe_nvidia, simulated_machine(tmp_path, nvml=None, files=files, open_module=False))
    assert (nvidia.driver, nvidia.driver_source, nvidia.module.is_open) == ("560.35.03", "procfs", False)
    assert nvidia.gpus == (Gpu("NVIDIA A10G", arch="sm_86", index=0),)


def test_an_old_jetson_is_found_in_the_device_tree(tmp_path):
    files = {"proc/device-tree/compatible": "nvidia,p3737\0nvidia,tegra234\0"}
    nvidia = run_probe(probe_nvidia, simulated_machine(tmp_path, [], None, files=files))
    assert nvidia.gpus == (Gpu("Jetson Orin", arch="sm_87", index=0),)
    assert "driver-missing" not in [finding.id for finding in judge(snapshot(nvidia=nvidia)).findings]


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"nvml": None, "files": smi("head -c 3000000 /dev/urandom")}, "cannot be read"),
        ({"nvml": "crash", "files": smi("kill -SEGV $$")}, "SIGSEGV"),
    ],
)
def test_a_crash_or_garbage_is_a_warning(tmp_path, machine, words):
    nvidia = run_probe(probe_nvidia, simulated_machine(tmp_path, **machine))
    (finding,) = judge(snapshot(nvidia=nvidia, pci=run_probe(probe_pci, simulated_machine(tmp_path / "bus")))).findings
    assert not nvidia.hung
    assert (finding.id, finding.severity) == ("driver-unresponsive", "warning")
    assert words in finding.evidence[0]


def test_the_bus_lists_accelerators_and_nothing_else(tmp_path):
    devices = {
        "nvidia-gpu": (0x10DE, 0x030200),
        "nvidia-audio": (0x10DE, 0x040300),
        "nvswitch": (0x10DE, 0x068000),
        "instinct": (0x1002, 0x120000),
        "neuron": (0x1D0F, 0x088000),
        "amazon-disk": (0x1D0F, 0x010802),
    }
    for name, (vendor, kind) in devices.items():
        write_files(tmp_path / "sys/bus/pci/devices" / name, {"vendor": hex(vendor), "class": hex(kind)})
    found = run_probe(probe_pci, {"ENVDOCTOR_SYSROOT": tmp_path})
    assert [device.address for device in found] == ["instinct", "neuron", "nvidia-gpu", "nvswitch"]


@pytest.mark.parametrize(
    ("value", "order", "visible"),
    [
        ("", None, []),
        ("-1", None, []),
        ("all", None, []),
        ("3", None, []),
        ("0", None, [1]),
        ("0", "PCI_BUS_ID", [0]),
        ("0, 2,-1,1", "PCI_BUS_ID", [0, 2]),
        ("1,1", None, []),
        ("GPU-bb,GPU-aa", None, [0, 1]),
        ("GPU-b", None, []),
        ("MIG-dd", None, [2]),
        ("MIG-GPU-bc/1/0", None, [2]),
    ],
)
def test_cuda_visible_devices(value, order, visible):
    devices = [
        Device(Gpu("display", arch="sm_61", index=0, memory=2), uuid="GPU-aa", mig_uuids=()),
        Device(Gpu("compute", arch="sm_80", index=1, memory=80), uuid="GPU-bb", mig_uuids=()),
        Device(Gpu("compute", arch="sm_80", index=2, memory=80), uuid="GPU-bc", mig_uuids=("MIG-dd",)),
    ]
    gpus = with_visibility(devices, {"CUDA_VISIBLE_DEVICES": value, "CUDA_DEVICE_ORDER": order})
    assert [gpu.index for gpu in gpus if gpu.visible] == visible
