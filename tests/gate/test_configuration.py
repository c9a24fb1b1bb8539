import os
import shutil
import threading
from pathlib import Path

import pytest

from envdoctor.configuration import Configuration, load_configuration
from envdoctor.errors import UsageError
from support.cli import check_quickly, run_envdoctor
from support.environments import fake_environment

SAMPLE = Path(__file__).with_name("sample_configuration.toml")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return fake_environment(tmp_path_factory.mktemp("environment"))


@pytest.fixture
def project(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "pyproject.toml")
    (tmp_path / "src").mkdir()
    return tmp_path / "src"


def test_each_target_is_judged_with_its_own_driver(environment, project):
    result = check_quickly(environment, cwd=project)
    assert (result.returncode, result.json["configuration"]) == (1, "../pyproject.toml")
    errors = {each["id"]: each["targets"] for each in result.json["findings"] if each["severity"] == "error"}
    assert errors == {"driver-too-old": ["legacy"], "gpu-arch-unsupported": ["desktop"]}
    assert [each["status"] == "error" for each in result.json["targets"]] == [False, True, True]
    own = result.finding("gpu-arch-unsupported")["fixes"][0]
    assert "for desktop alone" in own["summary"]
    assert "torch==" in own["commands"][0]


def test_the_text_names_the_file_the_targets_and_an_unused_ignore(environment, project):
    text = run_envdoctor("check", "--quick", "--python", environment.python, cwd=project).stdout
    for part in ("config  ../pyproject.toml", "target  training: H100", "targets: legacy", "shm-too-small matches no"):
        assert part in text


def test_torch_is_imported_once_for_all_targets(tmp_path, project):
    log = tmp_path / "imports"
    counting = fake_environment(tmp_path, init=f"open({str(log)!r}, 'a').write('.'); raise ImportError('a stand-in')")
    assert run_envdoctor("check", "--python", counting.python, cwd=project).returncode == 1
    assert log.read_text() == "."


def test_flags_win(environment, project):
    assert check_quickly(environment, "--target", "training", cwd=project).returncode == 0
    assert check_quickly(environment, "--target", "legacy", "--target-driver", "535", cwd=project).returncode == 0
    flagged = check_quickly(environment, "--target-gpu", "A100", "--require", "import", cwd=project)
    assert (flagged.returncode, flagged.json["policy"]["require"]) == (0, ["import"])
    assert "configuration" not in check_quickly(environment, "--no-config", cwd=project).json


@pytest.mark.parametrize(
    ("text", "arguments", "said"),
    [
        ("[ignore]\nshm-to-small = 'why'", (), "did you mean shm-too-small"),
        ("targets.train.gpu = 'H100'", ("--target", "trian"), "did you mean train"),
        ("targets.train.gpu = 'H1000'", (), "targets.train: unknown target GPU"),
        ("matrix = ['rows.toml']", (), "rows.toml"),
    ],
)
def test_unknown_names_are_usage_errors(environment, tmp_path, text, arguments, said):
    (tmp_path / "gate.toml").write_text(text)
    result = check_quickly(environment, "--config", tmp_path / "gate.toml", *arguments)
    assert result.returncode == 2
    assert said in result.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("fail_on = 'error'", "did you mean fail-on"),
        ("fail-on = 'warn'", "did you mean warning"),
        ("require = ['devcie']", "did you mean device"),
        ("require = 3", "require: expected a string, not 3"),
        ("python = './evil'", "never chooses what runs"),
        ("ignore = ['numpy-abi']", "ignore: expected a table"),
        ("ignore.numpy-abi = ''", "ignore.numpy-abi: expected a reason"),
        ("targets.a.gpus = ['T4']", "did you mean gpu"),
        ("targets.a.driver = 535.10", "in quotes"),
        ("targets.a.driver = true", "in quotes"),
        ("targets.a.driver = []", "an empty list"),
        ("targets.a = 'T4'", "targets.a: expected a table"),
        ("keep = [1]", "keep: expected a string"),
        ("targets.a = {}", "needs one of"),
        ("[project]\nname = 'x'", "has no .tool.envdoctor. table"),
        ("require = 'device'\n[tool.envdoctor]", "outside"),
        ("", "it is empty"),
        ("require = [", "not valid TOML"),
        pytest.param("#" * 5_000_000, "larger than", id="huge"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    (tmp_path / "gate.toml").write_text(text)
    with pytest.raises(UsageError, match=said):
        load_configuration(str(tmp_path / "gate.toml"))


def test_a_driver_branch_needs_no_quotes(tmp_path):
    (tmp_path / "gate.toml").write_text("targets.a.driver = [535, '580.65']")
    assert load_configuration(str(tmp_path / "gate.toml")).targets["a"].drivers == ("535", "580.65")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_saved_on_windows_reads_the_same(project, monkeypatch, encoding):
    monkeypatch.chdir(project.parent)
    expected = load_configuration(None)
    Path("pyproject.toml").write_text(SAMPLE.read_text(), encoding=encoding, newline="\r\n")
    assert load_configuration(None) == expected != Configuration()


@pytest.mark.parametrize(
    "data", [b"[project\n", b"\xff\xfe\x00", b"dependencies = ['envdoctor'\n", b"tool='envdoctor'"]
)
def test_a_broken_pyproject_that_is_not_for_us_stops_nothing(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_bytes(data)
    assert load_configuration(None) == Configuration()


def test_a_broken_pyproject_that_is_for_us_fails_closed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text("[tool.envdoctor]\nrequire = ['device'")
    with pytest.raises(UsageError, match="--no-config"):
        load_configuration(None)


def test_a_pipe_is_read_only_when_it_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pyproject.toml")
    assert load_configuration(None) == Configuration()
    threading.Thread(target=(tmp_path / "pyproject.toml").write_text, args=["require = 'build'"], daemon=True).start()
    assert load_configuration("pyproject.toml").require == ("build",)
