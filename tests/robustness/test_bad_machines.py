import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.capped import finished, run_capped, started
from support.environments import fake_environment

LIBRARY = "torch/lib/libtorch_global_deps.so"
READ_BY_PROBES = [
    "torch-2.5.1+cu124.dist-info/METADATA",
    "torch-2.5.1+cu124.dist-info/RECORD",
    "torch-2.5.1+cu124.dist-info/INSTALLER",
    "torch-2.5.1+cu124.dist-info/direct_url.json",
    "triton-3.1.0.dist-info/METADATA",
    "torch/version.py",
    "torch/include/ATen/cuda/CUDAConfig.h",
    "torch/lib/libtorch_python.so",
    LIBRARY,
    "triton/backends/nvidia/compiler.py",
    "triton/backends/nvidia/bin/ptxas",
    "torchvision/_C.so",
    "torchvision/version.py",
]
IN_A_NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]
AS_NOBODY_KNOWN = ["unshare", "--user", "--map-user=54321", "--map-group=54321"]


def needs(wrapper):
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    return wrapper


def a_stack(folder):
    environment = fake_environment(folder, files={LIBRARY: "x", "torch/lib/libtorch_python.so": "x"})
    environment.add("triton", "3.1.0", files={"triton/__init__.py": "", "triton/backends/nvidia/bin/ptxas": ""})
    environment.add("torchvision", "0.20.1", ["torch"], {"torchvision/__init__.py": "", "torchvision/_C.so": "x"})
    return environment


def sparse(path):
    with open(path, "wb") as file:
        file.truncate(50 * 1024**3)


@pytest.mark.parametrize(
    "spoil",
    [
        os.mkfifo,
        os.mkdir,
        sparse,
        lambda path: path.symlink_to(path),
        lambda path: path.symlink_to("/dev/zero"),
        lambda path: path.write_bytes(bytes(range(256)) * 99),
        lambda path: path.write_text("Name: \nVersion: ?\nRequires-Dist: torch (>=; ((\nRequires-Dist: triton; a in\n"),
    ],
    ids=["fifo", "folder", "huge", "loop", "endless", "garbage", "corrupt"],
)
def test_what_stands_where_a_file_should_be(tmp_path, spoil):
    environment = a_stack(tmp_path)
    for name in READ_BY_PROBES:
        (path := environment.site / name).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        spoil(path)
    result = run_capped("check", "--quick", "--python", environment.python, "--format", "json", "--require", "device")
    assert result.returncode in (1, 3)
    assert result.json["summary"]["python"]


def test_unreadable_files_and_an_unknown_user_with_no_home(tmp_path):
    environment = a_stack(tmp_path)
    for name in ("torch/lib", "torch/include", "triton-3.1.0.dist-info", "torchvision/_C.so"):
        (environment.site / name).chmod(0)
    env = dict.fromkeys(["HOME", "USER", "LOGNAME"])
    result = run_capped("report", "--python", environment.python, env=env, wrapper=needs(AS_NOBODY_KNOWN))
    for name in ("torch/lib", "torch/include", "triton-3.1.0.dist-info"):
        (environment.site / name).chmod(0o755)
    assert "2.5.1+cu124" in result.stdout


@pytest.mark.parametrize("command", ["check", "fix", "report"])
def test_odd_paths_in_an_ascii_locale(tmp_path, command):
    environment = fake_environment(tmp_path / "my env's $(x) é", "2.13.0+cpu", init="raise OSError('é\\udcff')")
    odd = environment.prefix.rename(environment.prefix.with_name("v\udcff\udcfe"))
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "LD_LIBRARY_PATH": odd}
    result = run_capped(command, "--python", odd, "--target-gpu", "V100", "-o", tmp_path / "out", env=env, cwd=odd)
    assert result.returncode == 1
    assert result.stdout.isascii()
    assert "torch==2.13.0+cu126" in (tmp_path / "out").read_text()


def with_spoiled_temporary_folders(stage, options):
    """A wrapper that puts a full disk on /tmp and /var/tmp. A checkout or interpreter that lies there stays visible."""
    steps = [["mount", "-t", "tmpfs", "-o", "size=4k", "x", stage]]
    for needed in (Path(__file__).parents[2], Path(sys.prefix), Path(sys.base_prefix)):
        for hidden in filter(needed.is_relative_to, ("/tmp", "/var/tmp")):
            kept = stage / needed.relative_to(hidden)
            steps += [["mkdir", "-p", kept], ["mount", "--rbind", needed, kept]]
    steps += [
        ["fallocate", "--length", "4096", stage / "filler"],
        ["mount", "-o", f"remount,bind,{options}", stage],
        ["mount", "--rbind", stage, "/tmp"],
        ["mount", "--rbind", "/tmp", "/var/tmp"],
    ]
    script = "; ".join(shlex.join(map(str, step)) for step in steps)
    return [*needs(IN_A_NAMESPACE), "sh", "-ec", f'{script}; cd /tmp; exec "$@"', "sh"]


@pytest.mark.parametrize(("options", "reason"), [("ro", "Read-only file system"), ("rw", "No space left")])
@pytest.mark.slow
def test_a_read_only_or_full_disk_is_no_fault_of_torch(tmp_path, options, reason):
    wrapper = with_spoiled_temporary_folders(tmp_path, options)
    # The folder that hides a real GPU is spoiled with the others.
    check = ("check", "-o", "report.txt", "--ignore", "torch-cpu-build")
    result = run_capped(*check, env={"HOME": "/tmp", "TMPDIR": "/tmp"}, wrapper=wrapper)
    assert result.stdout.splitlines()[-1].startswith(("No problems found", "1 ignored"))
    assert (result.returncode, "cannot write report.txt" in result.stderr) == (2, True)
    assert reason in result.stderr


def test_a_deleted_working_folder(tmp_path):
    wrapper = ["sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "sh"]
    python = fake_environment(tmp_path, "2.13.0+cpu").python
    assert run_capped("check", "--quick", "--python", python, wrapper=wrapper, cwd=tmp_path).returncode == 0


def test_a_closed_pipe_does_not_change_the_verdict(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    python = fake_environment(tmp_path, None).python
    running = started("check", "--python", python, "--require", "import", stdout=writing)
    os.close(writing)
    result = finished(*running)
    assert (result.returncode, result.stderr) == (1, "")


@pytest.mark.parametrize(("redirection", "code"), [("<&- >&- 2>&-", 0), (">/dev/full", 2)])
def test_streams_that_are_closed_or_full(tmp_path, redirection, code):
    wrapper = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    assert run_capped("check", "--python", fake_environment(tmp_path, None).python, wrapper=wrapper).returncode == code
