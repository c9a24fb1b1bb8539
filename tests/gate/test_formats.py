import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.model.capability import Verdict
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.report import Gap, Policy, Report
from envdoctor.model.snapshot import Crash, Snapshot
from envdoctor.render.github import annotations, job_summary
from envdoctor.render.junit import junit_document
from envdoctor.render.lines import plain
from envdoctor.render.text import report_lines
from support.cli import run_envdoctor
from support.environments import fake_environment

PIECES = [
    "\n",
    "\r",
    "::error::",
    ":::",
    "##[error]",
    "%0A",
    "]]>",
    "<a>",
    "&#0;",
    "```",
    "\x1b[2J",
    "\uffff",
    "\ud800",
]
hostile = st.lists(st.sampled_from([*PIECES, " ", "\u200b", "x" * 118]) | st.text(max_size=3), max_size=8).map("".join)


def report_with(text):
    return Report(
        Snapshot(target=Target((Gpu(text),), name=text)),
        Policy(),
        (Verdict("device", "broken", "inspected", text),),
        (Finding(text, "error", "inspected", text, (text,), (Fix(text, commands=(text,)),)),),
        not_checked=(Gap(text, text),),
        crashes=(Crash(text, text),),
    )


def commands_in(log):
    return [line for line in log.splitlines() if line.lstrip().startswith("::") or "##[" in line]


@given(hostile)
def test_text_stays_text_in_junit(text):
    document = junit_document(report_with(text))
    root = ElementTree.fromstring(document)
    assert [root.get(total) for total in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert not root.findall(".//a")
    assert not commands_in(document)


@given(hostile)
def test_text_stays_text_on_github(text):
    report = report_with(text)
    assert not commands_in(plain(report_lines(report, 120)))
    lines = annotations(report).splitlines()
    assert len(lines) == 3
    for line in lines:
        assert re.fullmatch(r"::error title=[^:,]*::[^\x00-\x1f]*", line)
        assert "##[" not in line
        assert not re.search("%(?!25|0A|3A|2C)", line)
    fence, body = re.search(r"\n(`+)text\n(.*)\n\1\n\Z", job_summary(report), re.DOTALL).groups()
    assert fence not in body


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    environment = fake_environment(tmp_path_factory.mktemp("é"), "2.5.1+cpu", name="é")
    return "check", "--quick", "--python", environment.python, "--target-gpu", "H100", "--require", "device"


def test_junit_goes_to_the_file_and_text_to_the_log(failing, tmp_path):
    result = run_envdoctor(*failing, "--format", "junit", "-o", tmp_path / "gate.xml")
    assert (result.returncode, "error[torch-cpu-build]" in result.stdout) == (1, True)
    failure = ElementTree.parse(tmp_path / "gate.xml").find(".//testcase[@name='torch-cpu-build']/failure")
    assert "torch==" in failure.text


def test_github_gets_annotations_and_adds_to_the_summary(failing, tmp_path):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier")
    result = run_envdoctor(*failing, "--format", "github", env={"GITHUB_STEP_SUMMARY": summary})
    assert result.returncode == 1
    assert commands_in(result.stdout)[0].startswith("::error title=envdoctor%3A torch-cpu-build::")
    assert summary.read_text().startswith("earlier\n## envdoctor: failed")
    unwritable = run_envdoctor(*failing, "--format", "github", env={"GITHUB_STEP_SUMMARY": tmp_path})
    assert (unwritable.returncode, "GITHUB_STEP_SUMMARY" in unwritable.stderr) == (1, True)


@pytest.mark.parametrize("form", ["text", "github"])
def test_a_build_log_is_plain_in_an_ascii_locale(failing, form):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "NO_COLOR": "1", "FORCE_COLOR": "1"}
    log = run_envdoctor(*failing, "--format", form, env=env).stdout
    assert re.fullmatch(r"[ -~\n]+", log)
    assert "x device" in log
