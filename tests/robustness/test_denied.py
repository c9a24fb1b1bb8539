"""Denied is not absent, and a cgroup is not a Unix group. The kernel does the refusing in all of these."""

import os
import subprocess
from pathlib import Path

import pytest

from envdoctor.model.system import DeviceFile, System
from envdoctor.probes.devices import device_file
from envdoctor.probes.host import Host
from envdoctor_checks.common.devices import ways_in
from support import amd_hosts
from support.capped import run_capped
from support.environments import fake_environment
from support.nvidia_stand_in import simulated_machine
from support.pci_hosts import WITHOUT_PRIVILEGE, check_without_privilege, commands

INFO = "torch-2.13.0+cpu.dist-info"


@pytest.fixture
def close():
    closed = []

    def take_permissions_away(path):
        closed.append(path)
        path.chmod(0)

    yield take_permissions_away
    for path in closed:
        path.chmod(0o755)


def check(python, *args, **options):
    return run_capped("check", "--python", python, "--format", "json", *args, wrapper=WITHOUT_PRIVILEGE, **options)


@pytest.mark.parametrize("name", ["..", ".", "torch", "torch/nn", "torch/nn/linear.py", INFO, f"{INFO}/METADATA"])
def test_what_may_not_be_read_is_unknown(tmp_path, close, name):
    files = {"torch/nn/__init__.py": "", "torch/nn/linear.py": "Linear = 1"}
    init = "from torch.nn.linear import Linear"
    environment = fake_environment(tmp_path, "2.13.0+cpu", init=init, files=files)
    close(path := (environment.site / name).resolve())
    result = check(environment.python, *(["--quick"] if name.startswith(INFO) else []))
    assert (result.ids("error"), result.ids("warning"), result.returncode) == ([], [], 3)
    assert result.json["capabilities"]["import"]["state"] == "not-checked"
    assert result.json["snapshot"]["unreadable"] == [{"path": str(path)}]


def test_what_does_not_matter_is_only_named(tmp_path, close):
    environment = fake_environment(tmp_path, "2.13.0+cpu")
    close(environment.add("requests", "2.32.0"))
    (tmp_path / "private").mkdir()
    close(tmp_path / "private")
    result = check(environment.python, "--quick", env={"PYTHONPATH": tmp_path / "private"})
    assert result.returncode == 0
    assert [gap["check"] for gap in result.json["not_checked"]].count("permissions") == 2


def test_an_interpreter_behind_a_closed_folder_is_not_gone(tmp_path, close):
    for folder in ("private", "venv/bin"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "private/python").touch()
    (tmp_path / "venv/bin/python").symlink_to(tmp_path / "private/python")
    close(tmp_path / "private")
    for named in ("venv", "venv/bin/python", "private"):
        result = check(tmp_path / named)
        assert result.returncode == 2
        assert result.stderr.endswith(f"this user may not read {tmp_path / 'private'}\n")


def check_with_nodes_withheld(environment, machine):
    """A read-only mount refuses the stand-ins for nodes in spite of their modes, as a device cgroup would."""
    namespace = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    script = 'mount --bind -o ro "$ENVDOCTOR_SYSROOT/dev" "$ENVDOCTOR_SYSROOT/dev" && exec "$@"'
    wrapper = [*namespace, "sh", "-c", script, "sh"]
    return run_capped(
        "check", "--quick", "--python", environment.python, "--format", "json", env=machine, wrapper=wrapper
    )


@pytest.mark.parametrize(("container", "words"), [(True, "restart the container"), (False, "srun --gpus=1")])
def test_nvidia_nodes_that_a_cgroup_withholds(tmp_path, container, words):
    machine = simulated_machine(tmp_path, nvml=999, container=container)
    result = check_with_nodes_withheld(fake_environment(tmp_path), machine)
    assert result.ids("error") == ["gpu-not-exposed"]
    assert words in str(result.finding("gpu-not-exposed")["fixes"])
    assert "usermod" not in result.stdout


def test_amd_nodes_that_a_cgroup_withholds(tmp_path):
    host = amd_hosts.machine(tmp_path, "gfx1100")
    result = check_with_nodes_withheld(host.environment, {"ENVDOCTOR_SYSROOT": host.root})
    assert result.ids("error") == ["gpu-not-exposed"]
    assert commands(result.finding("gpu-not-exposed")) == "srun --gpus=1 --pty bash"


def test_nobody_is_told_to_join_group_root(tmp_path):
    machine = simulated_machine(tmp_path, nvml=4)
    node = Path(machine["ENVDOCTOR_SYSROOT"]) / "dev/nvidiactl"
    node.chmod(0o060)
    advice = commands(check_without_privilege(fake_environment(tmp_path), machine).finding("gpu-not-exposed"))
    group = node.stat().st_gid
    assert f"usermod -a -G {group} " in advice if group else "usermod" not in advice


@pytest.mark.parametrize(("mode", "state"), [(0o666, "withheld"), (0o066, "denied")])
def test_the_mode_tells_a_cgroup_from_a_group(tmp_path, monkeypatch, mode, state):
    (tmp_path / "neuron0").touch()
    (tmp_path / "neuron0").chmod(mode)
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert device_file(Host({"ENVDOCTOR_SYSROOT": str(tmp_path)}), "/neuron0").state == state


def test_a_chip_that_is_withheld_gets_no_chmod():
    files = [DeviceFile("/dev/neuron0", "withheld")]
    (fix,) = ways_in(System("linux"), files, "docker run", None, is_gpu=False)
    assert ("scheduler" in fix.summary, fix.steps) == (True, ())
