"""What a tired person sees: the error last, notes only counted, and one finding for one cause."""

from dataclasses import replace

import pytest

from envdoctor.gate import merged
from envdoctor.model.capability import Verdict
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.paste import Paste
from envdoctor.model.report import Gap, Policy, Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.render.github import annotations, job_summary
from envdoctor.render.junit import junit_document
from envdoctor.render.lines import plain
from envdoctor.render.markdown import report_markdown
from envdoctor.render.reply import reply_lines
from envdoctor.render.text import report_lines
from support.cli import check_quickly
from support.environments import fake_environment

EVIDENCE = ("it needs _ZN3c104cuda9SetDeviceEi", "it is built for another torch")
REPORT = Report(
    Snapshot(),
    Policy(),
    (Verdict("build", "works", "inspected", "no fault found; not run"),),
    (
        Finding("first", "error", "observed", "it fails", EVIDENCE, (Fix("mend it", commands=("run this",)),)),
        Finding("second", "error", "inspected", "so does this"),
        Finding("third", "warning", "inspected", "a risk"),
        Finding("idle", "info", "inspected", "an unused toolkit"),
        Finding("latent", "info", "inspected", "a latent fault"),
    ),
    not_checked=(Gap("driver", "there is none"),),
)


def text(report, verbose=False):
    return plain(report_lines(report, 80, verbose))


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("snapshot", [Snapshot(), Snapshot(origin="pasted", paste=Paste(errors=("OSError",)))])
def test_the_worst_error_and_its_fix_come_last(snapshot, verbose):
    shown = plain(reply_lines(replace(REPORT, snapshot=snapshot), 80, verbose))
    assert shown.index("2 errors, 1 warning") < shown.index("third") < shown.index("second") < shown.index("first")
    assert shown.endswith("fix: mend it\n  run this\n")


@pytest.mark.parametrize("form", [text, report_markdown, junit_document])
def test_notes_are_counted_unless_asked_for(form):
    assert "2 notes need nothing done" in form(REPORT)
    assert "unused toolkit" not in form(REPORT)
    assert "unused toolkit" in form(REPORT, True)


def test_a_note_is_no_annotation():
    assert [line.split()[0] for line in annotations(REPORT).splitlines()] == ["::error", "::error", "::warning"]


@pytest.mark.parametrize("form", [text, report_markdown, junit_document, job_summary])
def test_every_format_words_it_truly_and_in_order(form):
    shown = form(REPORT)
    assert "should work" in shown
    assert "works" not in shown
    assert shown.index("another torch") < shown.index("_ZN3c10")


def test_many_packages_that_were_left_out_take_few_lines():
    gaps = tuple(Gap(f"import:p{number}", f"reason {number}") for number in range(40))
    report = replace(REPORT, not_checked=gaps)
    assert "import:p11 and 28 more: --verbose says why" in " ".join(text(report).split())
    assert "import:p39: reason 39" in text(report, verbose=True)


def test_one_cause_on_three_targets_is_one_finding(tmp_path):
    environment = fake_environment(tmp_path, "2.5.1+cpu")
    (tmp_path / "targets.toml").write_text('[targets]\na.gpu = "H100"\nb.gpu = "T4"\nc.gpu = "RTX 4090"\n')
    result = check_quickly(environment, "--config", tmp_path / "targets.toml")
    finding = result.finding("torch-cpu-build")
    assert result.ids("error") == ["torch-cpu-build"]
    assert (finding["targets"], "H100, T4, RTX 4090" in finding["title"]) == (["a", "b", "c"], True)
    assert "b: the target has T4 (sm_75)" in finding["evidence"]
    assert [target["status"] for target in result.json["targets"]] == ["error"] * 3


def test_two_causes_of_one_kind_stay_apart():
    def on(name, *titles):
        findings = tuple(Finding("alike", "error", "inspected", title) for title in titles)
        return Report(Snapshot(target=Target((Gpu(name),), name=name)), Policy(), (), findings)

    whole = merged([on("a", "one", "two"), on("b", "two")])
    assert ([each.title for each in whole.findings], whole.concerns) == (["one", "two"], (("a",), ("a", "b")))
