"""Whatever a platform's probe reads may be spoilt, and it still gives a report."""

import os
import random

import pytest

from platforms.stacks import STACKS
from support.witness import contents

every_stack = pytest.mark.parametrize("stack", STACKS, indirect=True, ids=lambda make: make.__name__)


@pytest.fixture
def stack(request, tmp_path):
    return request.param(tmp_path)


def garbage(path):
    path.write_bytes(random.Random(path.name).randbytes(4096))


def huge_numbers(path):
    number = "9" * 5000
    path.write_text(f"{number}\nsimd_count {number}\nsize_in_bytes {number}\n__cuda_version__ = '{number}'\n")


def endless(path):
    path.symlink_to("/dev/zero")


def loop(path):
    path.symlink_to(path.name)


def folder(path):
    path.mkdir()


SPOILERS = [garbage, huge_numbers, endless, loop, folder, os.mkfifo]


@every_stack
def test_the_healthy_stack_passes_and_its_fault_is_named(stack):
    variables, id = stack.fault
    assert stack.run("check", "--quick", "--format", "json").ids("error") == []
    assert id in stack.run("check", "--quick", "--format", "json", **variables).ids()


@every_stack
@pytest.mark.slow
def test_spoilt_files_still_give_a_report(stack):
    for spoil in SPOILERS:
        for path in stack.read:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
            spoil(path)
        result = stack.run("check", "--quick", "--format", "json")
        assert result.returncode in (0, 1), (spoil, result.stderr)
        assert result.json["status"] != "incomplete"


@every_stack
@pytest.mark.parametrize("nonsense", ["9" * 5000, "\udcff,-1;²$(true)\n"], ids=["huge", "junk"])
def test_variables_full_of_nonsense_still_give_a_report(stack, nonsense):
    names = """HSA_OVERRIDE_GFX_VERSION HSA_OVERRIDE_GFX_VERSION_1 HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ROCM_PATH
        NEURON_RT_VISIBLE_CORES NEURON_RT_NUM_CORES PJRT_DEVICE TPU_LIBRARY_PATH TORCH_INSTALL_PREFIX
        ZE_AFFINITY_MASK"""
    result = stack.run("check", "--quick", "--format", "json", **dict.fromkeys(names.split(), nonsense))
    assert result.json["status"] != "incomplete"


@every_stack
def test_a_platform_opens_no_socket_and_writes_nothing(stack, witness, tmp_path):
    before = contents(stack.environment.prefix)
    variables = {"LD_PRELOAD": witness, "NETWORK_WITNESS": tmp_path / "network", "PYTHONDONTWRITEBYTECODE": None}
    stack.run("check", "--format", "json", **variables)
    assert not (tmp_path / "network").exists()
    assert contents(stack.environment.prefix) == before
