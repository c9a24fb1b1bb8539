import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.model.report import Gap
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.render.markdown import report_markdown
from envdoctor.render.reply import reply_markdown
from support.snapshots import ids, judge
from support.stored import find_report

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *"`*_~|\\[]()<>#!&$:-+=. \n\r\ta",
    *(
        "```",
        "\n```\n",
        "1. ",
        "@someone",
        "#123",
        "GH-12",
        "www.example.org",
        "https://example.org",
        "a@b.org",
        "deadbeef1",
    ),
    *(
        "</details>",
        "<img src=x>",
        "[a](b)",
        "&amp;",
        ":tada:",
        "\x1b[31m",
        "\u202e",
        "\n::error::x",
        "##[error]",
        "\udcff",
    ),
    '{"schema_version":9,"envdoctor_version"',
]
HOSTILE = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
# What GitHub makes something of, after parsing, in text that is not code.
ACTIVE = re.compile(r"@|#|\$|://|www\.|GH-\d|:\w+:|\b[0-9a-f]{7,}\b")


def report_saying(text):
    text += "x"
    snapshot = Snapshot(
        python=Interpreter("3.12.1", executable=text),
        variables={"CC": text},
        smoke=(SmokeResult("import", "torch", "import", "failed", text, text),),
    )
    report = judge(snapshot)
    return replace(
        report,
        capabilities=tuple(replace(verdict, detail=text) for verdict in report.capabilities),
        findings=(Finding("smoke-failed", "error", "observed", text, (text,), (Fix(text, commands=(text,)),)),),
        not_checked=(Gap(text, text),),
    )


def parsed(markdown):
    """The structure, and the text outside code."""
    tokens = [each for block in PARSER.parse(markdown) for each in (block, *(block.children or ()))]
    structure = [
        (t.type, t.content * t.type.startswith("html")) for t in tokens if t.type not in ("text", "code_inline")
    ]
    return structure, " ".join(token.content for token in tokens if token.type == "text")


@settings(max_examples=100)
@given(HOSTILE)
def test_text_stays_text(text):
    report = report_saying(text)
    markdown = report_markdown(report)
    structure, prose = parsed(markdown)
    assert structure == parsed(report_markdown(report_saying("")))[0]
    assert not ACTIVE.search(prose)
    assert not re.search(r"[\x00-\x09\x0b-\x1f\u202e]|^\s*::|##\[", markdown, re.MULTILINE)
    assert find_report(markdown).snapshot == report.snapshot


def crowded(requires):
    crowd = (
        Distribution(f"crowd{n}x", "1.0", f"/site/crowd{n}x-1.0.dist-info", requires=requires) for n in range(3000)
    )
    return Snapshot(
        torch=Torch("2.5.1+cpu", "cpu"),
        packages=Packages((*crowd, Distribution("torch", "2.5.1+cpu"))),
        variables={"LD_LIBRARY_PATH": "/opt/\u00e9:" * 30_000},
        smoke=(SmokeResult("import", "torch", "import", "failed", "Boom " * 20_000, "line\n" * 50_000),),
    )


@pytest.mark.parametrize("requires", [(), (Requirement("torch"),)])
def test_a_huge_environment_fits_and_says_what_was_cut(requires):
    report = judge(crowded(requires))
    markdown = report_markdown(report)
    assert len(markdown.encode()) < 65_536
    assert "Cut to fit an issue" in markdown
    stored = find_report(markdown).snapshot
    assert ids(judge(stored)) == ids(report) != []
    assert stored.distribution("torch")


def test_a_flood_of_findings_fits():
    report = report_saying("long " * 500)
    markdown = report_markdown(replace(report, findings=report.findings * 200))
    assert len(markdown) < 65_536
    assert re.search(r"\d+ of the findings", markdown)


def test_a_reply_counts_the_findings_that_it_has_no_room_for():
    report = report_saying("a fault")
    assert "And 2 more" in reply_markdown(replace(report, findings=report.findings * 12))
    assert "more, which" not in reply_markdown(replace(report, findings=report.findings * 10))
