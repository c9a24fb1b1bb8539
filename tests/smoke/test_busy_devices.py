"""Busy is not broken, and envdoctor is not what keeps a GPU busy."""

import pytest

from envdoctor.model.gpu import Gpu
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.pytorch import Torch
from envdoctor.model.smoke import SmokeResult
from support.snapshots import judge, snapshot

EAGER = ("matmul", "convolution", "backward")
FREE, FULL, NEARLY_FULL = ("passed",) * 3, ("busy",) * 3, ("passed", "busy", "busy")


def report_on(*devices):
    smoke = tuple(
        SmokeResult(test, f"cuda:{index}", "device", outcome, "CUDA error: out of memory")
        for index, outcomes in enumerate(devices)
        for test, outcome in zip(EAGER, outcomes, strict=True)
    )
    nvidia = Nvidia("560.35.03", (Gpu("H100", arch="sm_90"),) * len(devices))
    torch = Torch("2.5.1+cu124", "cuda", "12.4", archs=("sm_90",))
    return judge(snapshot(torch=torch, nvidia=nvidia, smoke=smoke), require=("device",))


@pytest.mark.parametrize("first", [FULL, NEARLY_FULL])
def test_seven_gpus_prove_the_device_and_the_full_one_is_named(first):
    report = report_on(first, *[FREE] * 7)
    device = report.capabilities[1]
    assert (device.state, device.basis, report.exit_code) == ("works", "observed", 0)
    assert device.detail.endswith("cuda:7; not checked on cuda:0: busy or full")
    assert "smoke:convolution:cuda:0" in [gap.check for gap in report.not_checked]


@pytest.mark.parametrize("devices", [[NEARLY_FULL], [FULL, NEARLY_FULL], [FULL, ("passed", "passed", "timeout")]])
def test_without_one_gpu_that_passed_everything_the_device_is_not_checked(devices):
    report = report_on(*devices)
    assert (report.capabilities[1].state, report.exit_code) == ("not-checked", 3)
