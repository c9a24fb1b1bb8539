"""The files in `fixtures` are version 1 reports of a real environment. They must stay readable, and never change."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from envdoctor.diagnosis import Doctor
from envdoctor.errors import UsageError
from envdoctor.model.fix import Fix, Install, Manual, Rename, SetVariable
from envdoctor.model.python import Interpreter
from envdoctor.model.snapshot import Snapshot
from support.snapshots import doctor, ids
from support.stored import find_report

MARKDOWN, JSON = ((Path(__file__).parent / f"fixtures/version-1.{kind}").read_text("utf-8") for kind in ("md", "json"))


def wary():
    return Doctor(doctor().registry, doctor().matrix)


@pytest.mark.parametrize(
    "text",
    [
        JSON,
        MARKDOWN,
        json.dumps(json.loads(JSON), sort_keys=True),
        "It fails {here}:\r\n" + "".join(f"> {line}\r\n" for line in MARKDOWN.splitlines()) + "\r\nAny idea?",
        "".join(f"> > {line}\n" for line in JSON.splitlines()),
    ],
    ids=["json", "markdown", "sorted", "quoted markdown", "quoted json"],
)
def test_version_1_is_read(text):
    report = wary().report(find_report(text).snapshot)
    assert ids(report, "error") == ["triton-ptx-version"]
    assert report.findings[0].fixes[0].commands == ("unset TRITON_PTXAS_PATH",)


@pytest.mark.parametrize("text", ["", "PyTorch version: 2.5.1", '{"schema_version": 3}', "[" * 100_000], ids=range(4))
def test_other_text_is_no_report(text):
    assert find_report(text) is None


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (JSON.replace('"schema_version": 1', '"schema_version": 2'), "upgrade envdoctor"),
        (MARKDOWN.replace('"schema_version":1', '"schema_version":2'), "upgrade envdoctor"),
        (JSON[:-500], "truncated"),
        (MARKDOWN[:-500], "truncated"),
        (MARKDOWN[:500], "ends before its snapshot"),
        (json.dumps(json.loads(JSON) | {"snapshot": {"torch": 3}}), "snapshot.torch"),
    ],
    ids=range(6),
)
def test_a_bad_report_is_explained(text, complaint):
    with pytest.raises(UsageError, match=complaint):
        find_report(text)


def test_no_text_of_a_stored_report_reaches_a_command():
    document = json.loads(JSON.replace("/venv/", "/planted/").replace('"TRITON_PTXAS_PATH"', '"planted"'))
    document["snapshot"]["python"]["installers"] = ["planted"]
    for route in document["snapshot"]["triton"]["routes"]:
        route["variable"] = "planted"
    snapshot = find_report(json.dumps(document)).snapshot

    def commands(judge):
        return " ".join(line for each in judge.report(snapshot).findings for fix in each.fixes for line in fix.commands)

    assert "planted" in commands(doctor())
    assert "planted" not in commands(wary())
    assert "--patch triton-ptx-version" in commands(wary())


def test_steps_are_spelled_without_the_reports_paths():
    snapshot = Snapshot(python=Interpreter("3.12.1", executable="/planted/python"))
    writer = wary().advisor(wary().judge(snapshot)).writer
    assert writer.write([Install(("numpy==1.26.4",)), SetVariable("LD_PRELOAD", "planted.so")]) == (
        "python -m pip install numpy==1.26.4",
        "export LD_PRELOAD='<the right value on that machine>'",
    )
    for step in (Rename("a", "b"), Manual("rm planted"), Install(("<package-1>==1",))):
        assert not writer.accepts(Fix("", (step,)))


def test_a_checks_own_command_survives():
    stored = find_report(JSON).snapshot
    snapshot = replace(stored, resources=replace(stored.resources, shm=2**26, shm_free=2**26), target=None)
    [finding] = [each for each in wary().report(snapshot).findings if each.id == "shm-too-small"]
    assert "--shm-size" in finding.fixes[0].commands[0]
