"""A real kernel, in an environment of its own that is neither active nor on PATH."""

import json
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.cli import COMMAND, clean_environment
from support.environments import fake_environment

jupyter_client = pytest.importorskip("jupyter_client")
CHECK = f"{shlex.join(COMMAND)} check --quick --format json"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell, and returns what it printed and what it displayed."""
    folder = tmp_path_factory.mktemp("notebook")
    environment = fake_environment(folder, "2.3.1+cpu")
    (environment.site / "kernel.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    manager = jupyter_client.KernelManager(
        transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "k.json")
    )
    manager.kernel_spec.argv = [str(environment.python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager.start_kernel(env=clean_environment({"HOME": folder, "PYTHONSAFEPATH": "1"}), cwd=folder)
    client = manager.client()

    def run(code):
        messages = []
        reply = client.execute_interactive(code, timeout=200, output_hook=lambda each: messages.append(each["content"]))
        assert reply["content"]["status"] == "ok", reply["content"]
        shown = {kind: text for message in messages for kind, text in message.get("data", {}).items()}
        return "".join(message.get("text", "") for message in messages), shown

    try:
        client.start_channels()
        client.wait_for_ready(timeout=200)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_shell_command_describes_the_kernels_python(cell):
    printed, _ = cell(f"!{shlex.join(COMMAND)} report --short --quick")
    assert "torch 2.3.1+cpu" in printed
    assert "the notebook's kernel" in " ".join(printed.split())


def test_the_zipapp_finds_the_kernel_from_another_python(cell, tmp_path):
    archive = tmp_path / "envdoctor.pyz"
    subprocess.run([sys.executable, Path(__file__).parents[2] / "scripts/build_zipapp", archive], check=True)
    printed, _ = cell(f"!{sys.executable} {archive} report --short --quick")
    assert "torch 2.3.1+cpu" in printed


def test_what_the_cell_itself_activates_counts(cell):
    printed, _ = cell(f"!VIRTUAL_ENV={sys.prefix}/ {CHECK} 2>/dev/null | cat")
    assert json.loads(printed)["snapshot"]["python"]["executable"] == sys.executable


def test_a_program_that_a_cell_starts_asks_about_its_own_python(cell):
    program = "import envdoctor; print(envdoctor.diagnose(depth='quick').to_json()['snapshot']['python']['executable'])"
    assert cell(f'!{sys.executable} -c "{program}"')[0].strip() == sys.executable


def test_a_diagnosis_shows_itself(cell):
    _, shown = cell("import envdoctor; envdoctor.diagnose(depth='quick', target_gpus=['H100'])")
    for kind in ("text/plain", "text/html"):
        assert "torch 2.3.1+cpu" in shown[kind]
        assert "error[torch-cpu-build]" in shown[kind]
        assert "\x1b" not in shown[kind]
    assert shown["text/html"].startswith("<pre")
