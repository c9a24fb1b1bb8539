import pytest

from support.cli import run_envdoctor
from support.environments import fake_environment
from support.snapshots import judge
from support.stored import find_report

FAILURE = """
import os
raise ImportError(f"zqx_models of zqxuser on zqxhost (10.9.8.7) cannot read {os.environ['HOME']}/zqxdata/x.bin "
                  "from https://zqxname:zqxpass@zqxmirror.example.com/zqxteam")
"""


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """Runs envdoctor where every name is a canary, and torch cannot be imported."""
    root = tmp_path_factory.mktemp("zqxroot")
    home = root / "Zqx Home"
    environment = fake_environment(home / "zqxproject", name="zqxvenv", init=FAILURE)
    environment.add("zqx-models", "1.0", requires=["torch>=99"])
    environment.add("zqx-bystander", "1.0+zqxlocal")
    (root / "proc/sys/kernel").mkdir(parents=True)
    (root / "proc/sys/kernel/hostname").write_text("zqxhost\n")
    (home / "pyproject.toml").write_text('[tool.envdoctor]\nignore = {no-accelerator = "ask zqxuser"}\n')
    variables = {
        "HOME": home,
        "USER": "zqxuser",
        "ENVDOCTOR_SYSROOT": root,
        "LD_LIBRARY_PATH": f"{home}/zqxlibs:zqxrelative",
        "CC": "zqx-gcc -DZQX",
        "CUDA_VISIBLE_DEVICES": "GPU-5f3a9c1e-7b2d-4e8f-a1c3-9d0e6b4f2a78",
        "HF_TOKEN": "zqxtoken",
    }
    return lambda *args: run_envdoctor(*args, "--python", environment.python, env=variables, cwd=home)


@pytest.mark.parametrize("form", ["markdown", "json", "junit", "github"])
def test_no_canary_is_printed(private, form, tmp_path):
    result = private("report", "--format", form, "-o", tmp_path / "out")
    written = (tmp_path / "out").read_text("utf-8")
    assert result.returncode == 1, result.stderr
    assert "ImportError" in written
    for canary in ("zqx", "10.9.8.7", "5f3a9c1e"):
        assert canary not in (written + result.stdout + result.stderr).lower()


PLUGIN = """
from envdoctor import *
@check("mine", what="w", why="y", fix="f")
def mine(_):
    yield Finding("mine", "warning", "observed", "see https://wiki.zqxcorp.example/x or /etc/docker/daemon.json")
    raise OSError("no /srv/zqxdata on 10.9.8.7, password=zqxpass")
PLUGIN = Plugin((mine,))
"""
CONFIGURATION = """
[tool.envdoctor]
ignore = {no-accelerator = "zqxjo@zqxcorp.example has 10.9.8.7, DB_PASS=zqxpass"}
targets.zqxone = {gpu = ["H100"], driver = "535"}
targets.zqxtwo = {gpu = ["T4"], driver = "470"}
"""


@pytest.mark.parametrize("form", ["markdown", "json", "junit", "github"])
def test_what_judging_adds_is_redacted_too(tmp_path, form):
    environment = fake_environment(tmp_path, torch="2.5.1+cu124.zqxlabel", cuda="12.4")
    entry_point = {"mine.py": PLUGIN, "mine-1.dist-info/entry_points.txt": "[envdoctor.checks]\nmine = mine:PLUGIN\n"}
    environment.add("mine", "1", files=entry_point, site=tmp_path / "plugins")
    (tmp_path / "zqxsettings.toml").write_text(CONFIGURATION)
    arguments = ("--quick", "--python", environment.python, "--config", "zqxsettings.toml", "--format", form)
    variables = {"PYTHONPATH": tmp_path / "plugins", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    (tmp_path / "summary").touch()
    result = run_envdoctor("report", *arguments, env=variables, cwd=tmp_path)
    printed = result.stdout + result.stderr + (tmp_path / "summary").read_text("utf-8")
    for kept in ("2.5.1+cu124.private1", "OSError", "/etc/docker/daemon.json", "driver-too-old"):
        assert kept in printed
    assert "zqx" not in printed
    assert "10.9.8.7" not in printed


def test_a_report_reads_back_as_the_live_findings(private):
    live = [(each["id"], each["severity"]) for each in private("check", "--format", "json").json["findings"]]
    stored = find_report(private("report").stdout)
    assert [(each.id, each.severity) for each in judge(stored.snapshot, ignore=stored.policy.ignore).findings] == live
    assert "64-bit runtime" in stored.snapshot.background["Python version"]


def test_no_redact_keeps_names_but_collects_no_secret(private):
    text = private("report", "--quick", "--no-redact").stdout
    assert "zqx-bystander" in text
    assert "zqxhost" in text
    assert "zqxtoken" not in text


def test_redaction_itself_is_no_difference(private, tmp_path):
    private("report", "--quick", "-o", tmp_path / "a.md")
    private("check", "--quick", "--format", "json", "-o", tmp_path / "b.json")
    result = run_envdoctor("diff", "a.md", "b.json", "--format", "json", cwd=tmp_path)
    assert (result.json["differences"], result.json["findings"]) == ([], [])


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    for name, vision, pillow in (("works", "0.20.1", "10.0.0"), ("fails", "0.19.1", "11.0.0")):
        environment = fake_environment(folder, name=name)
        environment.add("torchvision", vision, requires=["torch==2.5.1" if name == "works" else "torch==2.4.1"])
        environment.add("pillow", pillow)
        run_envdoctor("report", "--quick", "--python", environment.python, "-o", folder / f"{name}.md")
    return folder


def test_diff_puts_the_explanation_first(pair):
    result = run_envdoctor("diff", "works.md", "fails.md", "--format", "json", cwd=pair)
    assert result.returncode == 0
    assert result.json["differences"] == [
        {"fact": "packages.torchvision", "values": ["0.20.1", "0.19.1"], "explains": ["torch-companion-mismatch"]},
        {"fact": "packages.pillow", "values": ["10.0.0", "11.0.0"], "explains": []},
    ]
    assert result.finding("torch-companion-mismatch")["reports"] == [1]


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_diff_reads_in_order(pair, form):
    text = run_envdoctor(
        "diff", "works.md", "-", "--format", form, cwd=pair, stdin=(pair / "fails.md").read_bytes()
    ).stdout
    assert text.index("0.19.1") < text.index("11.0.0") < text.index("Only in B")


def test_what_a_paste_does_not_say_is_no_difference(pair):
    paste = "Collecting environment information...\nPyTorch version: 2.4.0+cu124\nCUDA used to build PyTorch: 12.4\n"
    result = run_envdoctor("diff", "works.md", "-", "--format", "json", cwd=pair, stdin=paste)
    assert [each["fact"] for each in result.json["differences"]] == ["torch.version"]
    assert "resources" in result.json["not_compared"]


@pytest.mark.parametrize(("source", "stdin"), [("absent.json", ""), ("-", "hello")])
def test_diff_refuses_what_it_cannot_read(pair, source, stdin):
    result = run_envdoctor("diff", "works.md", source, cwd=pair, stdin=stdin)
    assert (result.returncode, result.stdout) == (2, "")
    assert source in result.stderr


@pytest.mark.parametrize("length", [1483, 1492])
def test_cutting_a_long_error_parts_no_secret_from_its_key(tmp_path, length):
    start = "a " * 188 + "zqxperson@zqxcompany.example"
    end = "password: zqxcanary " + "b" * length
    environment = fake_environment(tmp_path, init=f"raise RuntimeError({start + ' ' + end!r})")
    printed = run_envdoctor("report", "--python", environment.python, "--format", "json").stdout
    assert "RuntimeError" in printed
    assert "zqx" not in printed
    assert "canary" not in printed
