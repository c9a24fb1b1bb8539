import os
import shutil

import pytest

from envdoctor_checks.rocm.probe import visible_indexes
from support import cli
from support.amd_hosts import machine, rocm_ids
from support.pci_hosts import commands

# Enough of torch for the smoke tests to ask it for a device.
BLIND_TORCH = """
import types
from . import version
__version__ = version.__version__
def ones(_): return types.SimpleNamespace(add=int)
def _no_gpu(): raise RuntimeError("No HIP GPUs are available")
cuda = types.SimpleNamespace(is_available=bool, init=_no_gpu)
"""


def test_a_closed_node_is_reported_and_an_open_one_is_not(tmp_path, monkeypatch):
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root may open anything")
        monkeypatch.setattr(cli, "COMMAND", ["setpriv", "--bounding-set=-dac_override", *cli.COMMAND])
        monkeypatch.setattr(cli, "may_fork", False)
    host = machine(tmp_path, "gfx1100")
    assert rocm_ids(host.check()) == {}
    (host.root / "dev/kfd").chmod(0o060)
    result = host.check()
    assert rocm_ids(result) == {"rocm-permissions": "error"}
    assert "usermod -a -G " in commands(result.finding("rocm-permissions"))
    if os.geteuid() == 0:
        assert "70-amdgpu.rules" in commands(result.finding("rocm-permissions"))
        os.chown(host.root / "dev/kfd", 0, 109)
        host.write("etc/group", "video:x:44:\nrender:x:109:\n")
        assert commands(host.check().finding("rocm-permissions")) == "usermod -a -G render $LOGNAME"
        host.write(".dockerenv")
        assert "--group-add 109 " in commands(host.check().finding("rocm-permissions"))


def test_a_container_that_was_not_given_the_devices(tmp_path):
    host = machine(tmp_path, "gfx1100")
    host.write(".dockerenv")
    shutil.rmtree(host.root / "dev")
    result = host.check()
    assert rocm_ids(result) == {"gpu-not-exposed": "error"}
    assert "--device /dev/kfd --device /dev/dri" in commands(result.finding("gpu-not-exposed"))


def test_a_container_that_was_given_one_gpu_of_two(tmp_path):
    host = machine(tmp_path, "gfx1010", "gfx1100")
    host.write(".dockerenv")
    (host.root / "dev/dri/renderD128").unlink()
    assert rocm_ids(host.check(HIP_VISIBLE_DEVICES="0")) == {}


def test_a_card_without_a_driver_and_a_machine_without_a_card(tmp_path):
    host = machine(tmp_path)
    empty = host.check()
    assert (rocm_ids(empty), "no-accelerator" in empty.ids()) == ({}, True)
    for name, value in {"vendor": "0x1002", "device": "0x744c", "class": "0x030000"}.items():
        host.write(f"sys/bus/pci/devices/0000:03:00.0/{name}", value)
    result = host.check()
    assert (rocm_ids(result), "no-accelerator" in result.ids()) == ({"driver-missing": "error"}, False)


@pytest.mark.parametrize(("value", "severity"), [("3", "error"), ("", "info")])
def test_a_variable_that_hides_every_gpu(tmp_path, value, severity):
    assert rocm_ids(machine(tmp_path, "gfx1100").check(HIP_VISIBLE_DEVICES=value)) == {"gpu-not-exposed": severity}


@pytest.mark.parametrize(
    ("variables", "left"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,0,2,1"}, [2, 0]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-AB,GPU-XX,1"}, [0]),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, [2]),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"}, [1]),
        ({"ROCR_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2"}, []),
    ],
)
def test_the_variables_filter_in_layers(variables, left):
    assert visible_indexes(["GPU-ab12", None, "GPU-cd34"], variables)[0] == left


def test_an_integrated_gpu_is_an_error_only_when_it_comes_first(tmp_path):
    host = machine(tmp_path, "gfx1036", "gfx1100")
    result = host.check()
    assert rocm_ids(result) == {"rocm-igpu": "error"}
    assert "export ROCR_VISIBLE_DEVICES=1" in commands(result.finding("rocm-igpu"))
    assert rocm_ids(host.check(ROCR_VISIBLE_DEVICES="1")) == {}
    assert rocm_ids(host.check(HIP_VISIBLE_DEVICES="1,0")) == {"rocm-igpu": "warning"}


def test_under_wsl_the_wheels_runtime_hides_the_systems(tmp_path):
    host = machine(tmp_path, files={"torch/lib/libhsa-runtime64.so": "for /dev/kfd"})
    host.write("dev/dxg")
    system = host.write("opt/rocm/lib/libhsa-runtime64.so.1", "the one for /dev/dxg")
    result = host.check()
    assert (rocm_ids(result), "no-accelerator" in result.ids()) == ({"rocm-version-mismatch": "warning"}, False)
    system.write_text("for /dev/kfd")
    assert rocm_ids(host.check()) == {}


@pytest.mark.parametrize(("targets", "outcome"), [(["gfx1100"], "failed"), ([], "skipped")])
def test_a_torch_that_finds_no_gpu_fails_only_where_there_is_one(tmp_path, targets, outcome):
    smoke = machine(tmp_path, *targets, init=BLIND_TORCH).run("check").json["snapshot"]["smoke"]
    assert [each["outcome"] for each in smoke if each["test"] == "devices"] == [outcome]


@pytest.mark.parametrize(
    ("torch", "variables", "warns"),
    [
        ("2.11.0+rocm7.2", {}, True),
        ("2.11.0+rocm7.2", {"HSA_ENABLE_DXG_DETECTION": "1"}, False),
        ("2.14.0+rocm7.14", {}, False),
        ("2.14.0+rocm7.14", {"HSA_ENABLE_DXG_DETECTION": "0"}, True),
    ],
)
def test_under_wsl_librocdxg_may_have_to_be_asked_for(tmp_path, torch, variables, warns):
    host = machine(tmp_path, torch=torch)
    host.write("dev/dxg")
    host.write("opt/rocm/lib/librocdxg.so")
    result = host.check(**variables)
    assert rocm_ids(result) == ({"gpu-not-exposed": "warning"} if warns else {})
    assert not warns or commands(result.finding("gpu-not-exposed")) == "export HSA_ENABLE_DXG_DETECTION=1"
