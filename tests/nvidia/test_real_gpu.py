"""On a machine whose GPU and driver work."""

import os
import subprocess

import pytest

from envdoctor.probes.host import Host
from envdoctor.probes.packs import probe_nvidia
from envdoctor_checks.nvidia.checks import CHECKS
from envdoctor_checks.nvidia.probe.listing import read_smi
from support.cli import check_quickly
from support.environments import fake_environment
from support.probing import run_probe

pytestmark = pytest.mark.gpu


def test_nvml_and_libcuda_agree_with_nvidia_smi():
    query = ["nvidia-smi", "--query-gpu=driver_version,name,compute_cap", "--format=csv,noheader"]
    rows = [line.split(", ") for line in subprocess.check_output(query, text=True).splitlines()]
    nvidia = run_probe(probe_nvidia, os.environ)

    assert (nvidia.driver, nvidia.gpus_source, nvidia.hung) == (rows[0][0], "nvml", False)
    assert [(gpu.name, gpu.arch) for gpu in nvidia.gpus] == [(row[1], "sm_" + row[2].replace(".", "")) for row in rows]
    assert nvidia.libcuda.cuda


def test_the_nvidia_smi_fallback_finds_the_same_gpus():
    fallback = [device.gpu for device in read_smi(Host())[1]]
    gpus = run_probe(probe_nvidia, os.environ).gpus
    assert [(gpu.name, gpu.arch) for gpu in fallback] == [(gpu.name, gpu.arch) for gpu in gpus]


@pytest.mark.parametrize("has_code", [True, False])
def test_only_a_torch_without_code_for_the_gpu_is_faulted(tmp_path, has_code):
    archs = {gpu.arch for gpu in run_probe(probe_nvidia, os.environ).gpus} if has_code else {"sm_35"}
    environment = fake_environment(tmp_path, "2.5.1+cu118", archs=archs)
    result = check_quickly(environment, env={"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH")})
    assert set(result.ids()) & {check.id for check in CHECKS} == (set() if has_code else {"gpu-arch-unsupported"})
