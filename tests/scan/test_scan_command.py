import json
import os
import signal
import subprocess

import pytest

from envdoctor.portability.scan import scanner, workers
from envdoctor.portability.scan.readers import find_files
from support.capped import eventually, finished, run_capped, started, survivors
from support.cli import run_envdoctor

CALL = "x.cuda()\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def scan(folder, *args, form="json", **options):
    return run_capped("scan", ".", "--backend", "xla", "--format", form, *args, cwd=folder, **options)


def test_a_device_from_a_sibling_is_one_finding_and_nothing_is_run(tmp_path, witness):
    files = {
        "app/settings.py": "open('ran', 'w')\nWHERE = 'cuda'\nclass Own:\n    def cuda(self): pass\n",
        "app/a.py": "from .settings import WHERE, Own\nx.to(WHERE)\nOwn().cuda()\n",
        "b.py": "import app.settings\nx.to(app.settings.WHERE)\n",
    }
    write(tmp_path, files)
    result = scan(tmp_path, env={"LD_PRELOAD": witness, "NETWORK_WITNESS": tmp_path / "sockets"})
    (finding,) = result.json["findings"]
    assert (result.returncode, finding["path"], finding["line"]) == (1, "app/settings.py", 2)
    assert [use["path"] for use in finding["uses"]] == ["app/a.py", "b.py"]
    assert len(list(tmp_path.rglob("*"))) == len(files) + 1
    assert scan(tmp_path, "--ignore", "cuda-device").returncode == 0


def test_devices_and_tests_for_cuda_cross_a_package(tmp_path):
    files = {
        "src/app/__init__.py": "from .settings import WHERE",
        "src/app/settings.py": "\nWHERE = 'cuda'\nDEVICE = 'cuda'\ndef ok(): return torch.cuda.is_available()",
        "src/app/tools.py": "def move(x, where): x.to(where)\ndef say(x, what): print(what)",
        "src/app/use.py": "from .tools import (move,\n say)\nmove(x, 'cuda')\nsay(x, 'cuda')",
        "run/a.py": "from app import WHERE, settings\nx.to(WHERE)\nif settings.ok(): x.to(settings.DEVICE)",
    }
    write(tmp_path, files)
    assert [(each["id"], each["path"], each["line"]) for each in scan(tmp_path).json["findings"]] == [
        ("cuda-device", "src/app/settings.py", 2),
        ("cuda-device", "src/app/use.py", 3),
        ("cuda-guarded", "src/app/settings.py", 3),
    ]


def test_odd_files_are_read_or_listed(tmp_path):
    cells = ["!pip install -q \\\n flash-attn\n%time d = 'cuda'", "%%bash\nx.cuda()", "def (", "!ls\n(a\n % b).to(d)"]
    read = {
        "bom.py": b"\xef\xbb\xbfx.cuda()\r\n",
        "cookie.py": "# coding: latin-1\r\xe9.cuda()\r".encode("latin-1"),
        "requirements.txt": "triton\r\n".encode("utf-16"),
        "pyproject.toml": "[project]\ndependencies = ['triton>=3']",
        os.fsdecode(b"\xff.py"): CALL,
        "n.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}),
    }
    listed = {
        "broken.py": "def (",
        "null.py": "\0",
        "deep.py": "x.cuda()" + "+1" * 100_000,
        "huge.py": CALL * 300_000,
        "requirements-long.txt": "a\n" * 100_001,
        "codec.py": "# coding: hex\n",
        "bad.ipynb": "[" * 100_000,
    }
    write(tmp_path, read | listed)
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "loop.py").symlink_to("loop.py")
    (tmp_path / "up").symlink_to(".")
    document = scan(tmp_path).json
    assert {each["path"] for each in document["findings"]} == set(read)
    assert [(each["cell"], each["line"]) for each in document["findings"] if each["cell"]] == [(1, 3), (1, 2)]
    assert [each["cell"] for each in document["unparsed"] if each["cell"]] == [3]
    assert {each["path"] for each in document["unparsed"]} == {*listed, "pipe.py", "loop.py", "n.ipynb"}


def test_a_file_that_takes_too_long_is_listed(tmp_path, monkeypatch):
    write(tmp_path, {"a.py": "t = (" + '"cuda",' * 20_000 + ")\n" + "x.to(t[i])\n" * 20_000, "b.py": CALL})
    monkeypatch.setattr(workers, "LONGEST_SECONDS", 0.3)
    result = scanner.scan([str(tmp_path)], "xla")
    assert [each.reason for each in result.unparsed] == ["cannot be read: it takes more than 0.3 s"]
    assert result.files == 1


def test_an_interrupt_ends_the_file_that_is_being_read_and_begins_no_other(tmp_path, monkeypatch):
    write(tmp_path, {f"{each}.py": CALL for each in range(3)})

    def interrupted(file, _backend):
        os.rename(file.path, f"{file.path}.begun")
        os.kill(os.getppid(), signal.SIGUSR1)
        try:
            while True:
                pass
        except BaseException as error:
            (tmp_path / type(error).__name__).touch()
            raise

    monkeypatch.setattr(workers, "read_file", interrupted)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            scanner.scan([str(tmp_path)], "xla")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert sorted(os.listdir(tmp_path)) == ["0.py.begun", "1.py", "2.py", "KeyboardInterrupt"]


def test_a_worker_that_dies_costs_only_its_file(tmp_path, monkeypatch):
    write(tmp_path, {f"{each}.py": CALL for each in range(40)})
    read_file = workers.read_file

    def dying(file, backend):
        return os._exit(1) if file.path.endswith("17.py") else read_file(file, backend)

    monkeypatch.setattr(workers, "read_file", dying)
    result = scanner.scan([str(tmp_path)], "xla")
    assert [each[:2] for each in result.unparsed] == [(str(tmp_path / "17.py"), "the process that was reading it died")]
    assert len(result.findings) == 39


def test_gitignore_agrees_with_git(tmp_path):
    folders = ("", "a/", "a/b/", "build/", "a/build/", "c/")
    write(tmp_path, {folder + name: "" for folder in folders for name in ("x.py", "gen_1.py", "gen_2.py", "#.py")})
    write(
        tmp_path, {".gitignore": "/build/\ngen_*\n\\#.py\n**/b/x.py\nc/**\n!c/x.py\n", "a/.gitignore": "!gen_[^2].py"}
    )
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    kept = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard", "*.py"], cwd=tmp_path, text=True)
    write(tmp_path, {"env/pyvenv.cfg": "", "env/x.py": ""})
    for start in ("", "a"):
        found = {os.path.relpath(file.path, tmp_path) for file in find_files([str(tmp_path / start)])[0]}
        assert found == {name for name in kept.split() if name.startswith(start)}


def test_names_stay_text_in_annotations(tmp_path):
    write(tmp_path, {"a,b\n::error::\x1b.py": "import torch\ntorch.cuda.empty_cache()"})
    result = scan(tmp_path, "--fail-on", "warning", form="github")
    (command,) = (line for line in result.stdout.splitlines() if line.lstrip().startswith("::"))
    assert command.startswith(r"::warning file=a%2Cb\n%3A%3Aerror%3A%3A\x1b.py,line=2,")
    assert "cannot prove portability" in result.stdout
    assert result.returncode == 1


@pytest.mark.parametrize(("args", "cause"), [(["gone"], "cannot read gone"), (["--ignore", "cuda-cal"], "cuda-call")])
def test_bad_usage(tmp_path, args, cause):
    result = scan(tmp_path, *args)
    assert result.returncode == 2
    assert cause in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command(tmp_path, number):
    write(tmp_path, {f"{each}.py": CALL * 1000 for each in range(100)})
    process, mark = started("scan", tmp_path, "--backend", "xla")
    assert eventually(lambda: len(survivors(mark)) > 1)
    process.send_signal(number)
    assert finished(process, mark).returncode in (130, -signal.SIGKILL)


def test_a_closed_pipe_keeps_the_verdict(tmp_path):
    write(tmp_path, {"a.py": CALL})
    reader, writer = os.pipe()
    os.close(reader)
    assert run_capped("scan", tmp_path, "--backend", "xla", stdout=writer).returncode == 1
    os.close(writer)


def test_explain_knows_the_ids():
    assert "error on xla" in run_envdoctor("explain", "cuda-call").stdout
