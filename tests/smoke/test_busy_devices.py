"""Busy is not broken, and envdoctor is not what keeps a GPU busy."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from envdoctor.model.gpu import Gpu
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor_checks.triton.payloads import triton_kernel
from support.cli import run_envdoctor
from support.environments import fake_environment
from support.nvidia_stand_in import H100, simulated_machine
from support.snapshots import judge, snapshot

EAGER = ("matmul", "convolution", "backward")
FREE, FULL, NEARLY_FULL = ("passed",) * 3, ("busy",) * 3, ("passed", "busy", "busy")
# Each child holds a lock, in place of the one context that the GPU admits, from its import of torch to its end.
TAKES_THE_CONTEXT = """
import fcntl, time
context = open({log!r}, "a", buffering=1)
try:
    fcntl.flock(context, fcntl.LOCK_EX | fcntl.LOCK_NB)
    print("got it", file=context)
except OSError:
    print("refused", file=context)
time.sleep(0.7)
"""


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


@pytest.mark.parametrize("card", [replace(H100, compute_mode=3), replace(H100, gib=2)], ids=["exclusive", "small"])
def test_children_take_turns_on_a_gpu_that_has_room_for_one(tmp_path, card):
    environment = fake_environment(tmp_path, init=TAKES_THE_CONTEXT.format(log=str(tmp_path / "contexts")))
    environment.add("triton", "3.1.0", files={"triton/__init__.py": "import torch"})
    run_envdoctor("check", "--python", environment.python, env=simulated_machine(tmp_path, [card]))
    assert (tmp_path / "contexts").read_text().splitlines() == ["got it", "got it"]


def test_triton_runs_on_a_gpu_that_has_room(monkeypatch):
    def free_and_total(index):
        if index == 0:
            raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
        return 2**20 if index == 1 else 2**36, 2**36

    properties = SimpleNamespace(name="H100", major=9, minor=0)
    cuda = SimpleNamespace(
        device_count=lambda: 4, get_device_properties=lambda _: properties, mem_get_info=free_and_total
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    assert triton_kernel.usable_devices(70) == [2]
