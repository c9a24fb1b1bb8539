"""Real Windows wheels in a real Windows Python, under Wine."""

import contextlib
import os
import select
import shutil
import subprocess
import sys

import pytest

from envdoctor.binaries.pe import PeFile
from envdoctor.fixes.shells import Cmd
from support.pefile_oracle import assert_agrees_with_pefile
from support.repairs import build_wheel
from support.wine import ROOT, Wine

pytestmark = pytest.mark.heavy
AWKWARD = "Jo's Ünï & 日本"


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    wine = Wine(tmp_path_factory.mktemp("wine"))
    wine.build()
    yield wine
    wine.stop()


@pytest.fixture(scope="module")
def with_torch(wine):
    made = {}

    def environment(version):
        if version not in made:
            made[version] = wine.venv(f"torch {version}", f"torch=={version}", "numpy<2")
        return made[version]

    return environment


@contextlib.contextmanager
def replaced(changes):
    """For a while, each of these files is a copy of another, or is absent."""
    for path, other in changes.items():
        path.rename(f"{path}.kept")
        if other:
            shutil.copy(other, path)
    try:
        yield
    finally:
        for path in changes:
            os.replace(f"{path}.kept", path)


def check(wine, prefix, *options, **variables):
    result = wine.envdoctor("check", prefix, *options, **variables)
    assert not result.json["crashes"]
    return result


def only_error(result):
    [error] = [finding for finding in result.json["findings"] if finding["severity"] == "error"]
    return error


def import_torch(wine, prefix):
    return wine.run(wine.path(prefix / "Scripts/python.exe"), "-c", "import torch")


def explained(wine, failure):
    (wine.drive / "failure.txt").write_text(failure.stdout + failure.stderr)
    return only_error(wine.run("python", "-m", "envdoctor", "explain", "failure.txt", "--format", "json"))


@pytest.mark.parametrize("version", ["2.4.1", "2.5.1", "2.9.1"])
def test_sound_torch_passes(wine, with_torch, version):
    result = check(wine, with_torch(version), "--quick", "--require", "import")
    assert (result.returncode, result.json["not_checked"]) == (0, [])


def test_real_dlls_are_read_as_pefile_reads_them(wine, with_torch):
    for path in (*with_torch("2.9.1").glob("Lib/site-packages/torch/lib/*.dll"), wine.base / "msvcp140.dll"):
        assert_agrees_with_pefile(PeFile(str(path)))


def test_an_absent_runtime(wine, with_torch):
    prefix, copies = with_torch("2.5.1"), (wine.base / "msvcp140.dll", wine.base / "Library/bin/msvcp140.dll")
    with replaced(dict.fromkeys(copies)):
        error = only_error(check(wine, prefix, "--quick"))
        assert error["title"].endswith("msvcp140.dll of the Visual C++ runtime cannot be found")
        assert error["fixes"][0]["commands"] == ["winget install Microsoft.VCRedist.2015+.x64"]
        assert explained(wine, import_torch(wine, prefix))["fixes"][0] == error["fixes"][0]
        assert check(wine, prefix, "--quick", WINEDLLOVERRIDES="mscoree,mshtml=").returncode == 0
        # Wine has no winget. This is what Microsoft's installer does.
        with replaced({wine.system / "msvcp140.dll": f"{copies[0]}.kept"}):
            assert (check(wine, prefix, "--quick").returncode, import_torch(wine, prefix).returncode) == (0, 0)


def test_an_old_runtime(wine, with_torch):
    wine.conda(old := wine.folder / "old", "--no-deps", "vs2015_runtime=14.28.29325")
    with replaced({wine.base / "msvcp140.dll": old / "msvcp140.dll"}):
        assert only_error(check(wine, with_torch("2.9.1"), "--quick"))["id"] == "visual-cpp-too-old"
        assert explained(wine, import_torch(wine, with_torch("2.9.1")))["id"] == "visual-cpp-too-old"
        assert check(wine, with_torch("2.4.1"), "--quick").returncode == 0


def test_torch_2_4_0_and_its_fix_pasted_into_cmd(wine, with_torch):
    prefix = with_torch("2.4.0")
    wine.download("torch==2.4.1")
    error = only_error(check(wine, prefix, "--quick", SHELL="cmd"))
    assert error["title"].endswith("libomp140.x86_64.dll cannot be found")
    assert "2.4.1" in explained(wine, import_torch(wine, prefix))["fixes"][0]["summary"]
    assert "Successfully installed torch-2.4.1" in wine.paste(*error["fixes"][0]["commands"]).stdout
    assert (check(wine, prefix, "--quick").returncode, import_torch(wine, prefix).returncode) == (0, 0)


def test_a_mismatched_torchvision_is_repaired_and_brought_back(wine, with_torch):
    prefix = with_torch("2.5.1")
    for pin in ("torchvision==0.20.1", "torchvision==0.21.0"):
        wine.download(pin)
    wine.install(prefix, "--no-deps", "torchvision==0.21.0", "pillow")
    error = only_error(check(wine, prefix, "--quick"))
    assert any(line.startswith("torchvision/_C.pyd needs ?device_guard_impl_registry@") for line in error["evidence"])
    wine.envdoctor("fix", prefix, "--quick", "--apply", "--yes")
    assert check(wine, prefix, "--require", "import").returncode == 0
    assert wine.envdoctor("fix", prefix, "--undo", "--yes").returncode == 0
    assert (prefix / "Lib/site-packages/torchvision-0.21.0.dist-info").exists()
    assert not (prefix / ".envdoctor").exists()
    wine.install(prefix, "--no-deps", "torchvision==0.20.1")


@pytest.fixture(scope="module")
def drifted(wine):
    """app needs a name that hub 2 dropped."""
    build_wheel(wine.wheels, "hub-1", [], {"hub/__init__.py": "download = 1"})
    build_wheel(wine.wheels, "hub-2", [], {"hub/__init__.py": ""})
    build_wheel(wine.wheels, "app-1", ["hub"], {"app/__init__.py": "from hub import download"})
    return "--no-index", "app==1", "hub==2"


@pytest.mark.parametrize("kind", ["venv", "embedded"])
def test_a_trial_under_awkward_names(wine, drifted, kind):
    if kind == "venv":
        wine.install(prefix := wine.venv(f"{AWKWARD} venv"), *drifted)
        python = prefix / "Scripts/python.exe"
    else:
        prefix = wine.embedded(f"{AWKWARD} portable", *drifted)
        python = prefix / "python.exe"
    (temp := wine.drive / f"{AWKWARD} {kind} temp").mkdir()
    until = f'"{wine.path(python)}" -c "import app"'
    options = ("--until", until, "--ignore", "torch-missing", "--apply", "--yes")
    # Wine has a use of its own for TMPDIR.
    start = f"import os, envdoctor.__main__ as m; os.environ['TMPDIR'] = {wine.path(temp)!a}; m.start()"
    result = wine.run("python", "-c", start, "fix", "--python", wine.path(prefix), *options)
    assert wine.run(wine.path(python), "-c", "import app").returncode == 0, result.stdout + result.stderr
    assert list(temp.iterdir()) == []
    assert wine.envdoctor("fix", prefix, "--undo", "--yes").returncode == 0
    assert [each.name for each in sorted(prefix.glob("Lib/site-packages/hub-*"))] == ["hub-2.dist-info"]


def test_the_zipapp_in_an_embedded_python_without_pip(wine, drifted):
    prefix = wine.embedded("bare", *drifted)
    subprocess.run([sys.executable, ROOT / "scripts/build_zipapp", wine.drive / "envdoctor.pyz"], check=True)
    doctor = (wine.path(prefix / "python.exe"), "envdoctor.pyz")
    assert "package-mismatch" in wine.run(*doctor, "check", "--import", "app", "--format", "json").ids("error")
    refused = wine.run(*doctor, "fix", "--trial", "--import", "app")
    assert (refused.returncode, "embedded Python without pip" in refused.stderr) == (2, True)


def test_cmd_is_recognised_and_reads_what_is_quoted_for_it(wine):
    words = [r"C:\Program Files (x86)\a & b" + "\\", "torch>=2", "a^b", "x[y]==1+cpu", "it's"]
    assert wine.arguments_after(" ".join(map(Cmd().quote, words))) == words
    assert '"shell": "cmd"' in wine.paste("python -m envdoctor check --quick --format json").stdout


def on_a_console(wine, *words, until=lambda: False):
    """Wine gives a terminal a console without escape codes of its own. Ctrl-C is typed once `until` holds."""
    pid, terminal = os.forkpty()
    if pid == 0:
        os.chdir(wine.drive)
        os.execvpe("unshare", wine.command(*words), wine.variables | {"TERM": "xterm"})
    shown, is_typed = b"", False
    while True:
        if not is_typed and until():
            is_typed = bool(os.write(terminal, b"\x03"))
        is_ready = select.select([terminal], [], [], 0.2)[0]
        with contextlib.suppress(OSError):
            if is_ready and (chunk := os.read(terminal, 1 << 16)):
                shown += chunk
                continue
        if (ended := os.waitpid(pid, os.WNOHANG))[0]:
            break
    os.close(terminal)
    return os.waitstatus_to_exitcode(ended[1]), shown.decode(errors="replace")


def test_a_legacy_console_shows_colours_and_awkward_names(wine):
    prefix = wine.venv("Ünï")
    _, shown = on_a_console(wine, "python", "-m", "envdoctor", "check", "--quick", "--python", wine.path(prefix))
    assert "\x1b[33m" in shown
    assert ("Ünï" in shown, "torch-missing" in shown, "Traceback" in shown) == (True, True, False)


def test_ctrl_c_ends_the_children_and_leaves_nothing(wine):
    prefix, mark = wine.venv("hanging"), wine.drive / "started"
    hang = "import ctypes, time\nctypes.windll.kernel32.CreateFileW('C:/started', 1 << 30, 0, None, 2, 1 << 26, None)"
    build_wheel(wine.wheels, "hang-1", [], {"hang/__init__.py": f"{hang}\ntime.sleep(600)"})
    wine.install(prefix, "--no-index", "hang==1")
    doctor = ("python", "-m", "envdoctor", "check", "--import", "hang", "--python", wine.path(prefix))
    code, shown = on_a_console(wine, *doctor, until=mark.exists)
    assert (code, "Traceback" in shown) == (130, False)
    # Windows deletes that file when its process ends.
    assert not mark.exists()
    assert not list(wine.drive.glob("users/*/**/Temp/envdoctor-*"))
