import subprocess
import sys

import pytest

from support.capped import run_capped
from support.cli import clean_environment
from support.real_environments import private_environment, triton_pins
from support.witness import contents


def test_the_witness_sees_a_socket(witness, tmp_path):
    env = clean_environment({"LD_PRELOAD": witness, "NETWORK_WITNESS": tmp_path / "log"})
    subprocess.run([sys.executable, "-c", "import socket; socket.socket()"], env=env, check=True)
    assert (tmp_path / "log").read_text() == "socket\n"


@pytest.mark.slow
def test_no_command_that_only_looks_opens_a_socket_or_writes_anything(witness, tmp_path):
    environment = private_environment(tmp_path, *triton_pins("3.1.0"))
    for folder in ("home", "temp"):
        (tmp_path / folder).mkdir()
    (tmp_path / "log.txt").write_text("torch 2.5.1+cu124\nsee https://example.invalid/\n")
    env = {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "temp", "PYTHONDONTWRITEBYTECODE": None}
    env |= {"LD_PRELOAD": witness, "NETWORK_WITNESS": tmp_path / "network"}
    before = contents(tmp_path)

    results = [
        run_capped(*command, env=env, cwd=tmp_path)
        for command in (
            ["check", "--verbose", "--python", environment.python],
            ["report"],
            ["fix", "--quick", "--python", environment.python, "--target-gpu", "sm_120"],
            ["explain", "log.txt"],
            ["recommend", "torchvision"],
        )
    ]

    assert "a test kernel for sm_80" in results[0].stdout
    assert [result.returncode for result in results] == [0, 0, 1, 0, 0]
    after = contents(tmp_path)
    assert [path for path in after if before.get(path) != after[path]] in ([], [tmp_path / "temp"])
    assert after.keys() == before.keys()
