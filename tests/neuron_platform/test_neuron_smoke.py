"""The real smoke payload, on real torch, through a test device."""

import importlib.metadata
from pathlib import Path

import pytest

from envdoctor.model.versions import minor
from support.cli import run_envdoctor
from support.environments import fake_environment
from support.neuron_hosts import host

TORCH = importlib.metadata.distribution("torch")
# torch_xla's interface, on a machine where it found no plugin.
XLA_ON_THE_CPU = {
    "torch_xla/__init__.py": "from . import runtime",
    "torch_xla/runtime.py": "def device_type(): return 'CPU'",
    "torch_xla/debug/metrics.py": "",
    "torch_xla/core/xla_model.py": "def xla_device(): return 'cpu'",
}


def check(tmp_path, fault=None):
    environment = fake_environment(tmp_path, None)
    (environment.site / "real_torch.pth").write_text(str(TORCH.locate_file("")))
    device = Path(__file__).with_name("neuron_test_device.py").read_text()
    environment.add("torch-neuronx", f"{minor(TORCH.version)}.3.0.1", files={"torch_neuronx/__init__.py": device})
    environment.add("neuronx-cc", "2.28.7631.0")
    env = host(tmp_path, "trn2") | {"TEST_DEVICE_FAULT": fault}
    result = run_envdoctor("check", "--python", environment.python, "--format", "json", env=env)
    return result, result.json["capabilities"]["device"]


@pytest.mark.slow
def test_work_runs_on_the_device_and_fallbacks_are_listed(tmp_path):
    result, device = check(tmp_path)
    assert result.ids("error") == []
    assert (device["state"], device["basis"], device["detail"]) == ("works", "observed", "matmul, backward on neuron")
    assert result.finding("neuron-cpu-fallback")["evidence"] == ["aten::tanh_backward"]


@pytest.mark.slow
def test_a_device_that_does_not_do_the_work_fails(tmp_path):
    result, device = check(tmp_path, "unfit")
    assert device["state"] == "broken"
    assert "the matrix product ran on the CPU" in str(result.json["findings"])
    assert "wrong result" in str(result.json["findings"])


@pytest.mark.slow
def test_cores_that_another_process_holds_are_no_fault(tmp_path):
    result, device = check(tmp_path, "busy")
    assert (result.ids("error"), device["state"]) == ([], "not-checked")


def test_the_xla_stack_must_be_on_device_type_neuron(tmp_path):
    environment = fake_environment(tmp_path, "2.8.0+cpu")
    environment.add("torch-xla", "2.8.1", files=XLA_ON_THE_CPU)
    environment.add("libneuronxla", "2.2.15515.0")
    result = run_envdoctor("check", "--python", environment.python, "--format", "json", env=host(tmp_path))
    assert "device type is CPU, not NEURON" in str(result.json["findings"])
