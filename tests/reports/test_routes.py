"""A report comes back whole by every ordinary route, with the text beside it; a cut one is refused."""

import html
import json
import random
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

import envdoctor
from envdoctor.cluster.environments import report_on_files
from envdoctor.errors import UsageError
from envdoctor.model.codec import encode
from envdoctor.model.python import Distribution, Packages
from envdoctor.render.json_form import report_document
from envdoctor.render.markdown import report_markdown
from envdoctor.render.reply import reply_document
from support.cli import run_envdoctor
from support.snapshots import doctor, ids
from support.stored import find_report
from tests.pasted.texts import SMI, read

OLD_MARKDOWN, JSON = ((Path(__file__).parent / f"fixtures/version-1.{kind}").read_text() for kind in ("md", "json"))
SNAPSHOT = find_report(JSON).snapshot
MARKDOWN = report_markdown(doctor().judge(SNAPSHOT))
REPORTS = {"markdown": MARKDOWN, "old markdown": OLD_MARKDOWN, "json": JSON}
TRACEBACK = """\
Traceback (most recent call last):
  File "/app/venv/lib/python3.12/site-packages/torch/__init__.py", line 367, in <module>
ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory
"""


def dumps(document):
    return json.dumps(document, indent=2) + "\n"


def prefixed(prefix):
    return lambda text: "".join(prefix.format(n=n) + line + "\n" for n, line in enumerate(text.splitlines(), 1))


def folded(width):
    return lambda text: "".join(
        line[at : at + width] + "\n" for line in text.splitlines() for at in range(0, len(line) or 1, width)
    )


def filled(width):
    return lambda text: "".join(textwrap.fill(line, width) + "\n" for line in text.splitlines())


def then(first, second):
    return lambda text: second(first(text))


def notebook(cell, indent=1):
    return json.dumps({"cells": [{"cell_type": "code", "source": ["!envdoctor report"]} | cell]}, indent=indent)


def printed(text):
    halves = (text[: len(text) // 2], text[len(text) // 2 :])
    return {"outputs": [{"output_type": "stream", "name": "stdout", "text": half.splitlines(True)} for half in halves]}


def docker_log(text):
    pieces = (line[at : at + 16384] for line in text.splitlines(True) for at in range(0, len(line), 16384))
    return "".join(json.dumps({"log": piece, "stream": "stdout", "pod": "a-0"}) + "\n" for piece in pieces)


STAMPED = prefixed("2025-01-02T03:04:05.{n:07}Z ")
ROUTES = {
    "github actions": STAMPED,
    "gh run view": prefixed("test (3.11)\tRun envdoctor\t2025-01-02T03:04:05.{n:07}Z "),
    "buildkit": prefixed("#12 {n}.456 "),
    "kubectl": prefixed("[pod/a-0/main] "),
    "srun": prefixed(" 0: "),
    "compose": prefixed("\x1b[36mweb-1  |\x1b[0m "),
    "journal": prefixed("Jan  2 03:04:05 node7 sh[{n}]: "),
    "unheard of": prefixed("<<{{job}} {n:x}>> ~ "),
    "no space": prefixed("[rank0]:"),
    "numbered": prefixed("{n:6}\t"),
    "quoted": prefixed("> > "),
    "indented": prefixed("    "),
    "first line only": lambda text: STAMPED(f"INFO report: {text}"),
    "80 columns": folded(80),
    "47 columns": folded(47),
    "prefixed, then wrapped": then(STAMPED, folded(64)),
    "wrapped, then prefixed": then(folded(100), prefixed("#9 {n}.5 ")),
    "quoted, then wrapped": then(prefixed("> "), folded(72)),
    "wrapped, then indented": then(folded(72), prefixed("    ")),
    "gh issue view": lambda text: json.dumps({"title": "It fails", "body": text.replace("\n", "\r\n"), "comments": []}),
    "gh with jq": lambda text: json.dumps({"comments": [{"body": text}]}, indent=2).replace("<", "\\u003c"),
    "a log in an issue": then(STAMPED, lambda text: json.dumps({"body": text})),
    "twice in a string": lambda text: json.dumps({"message": json.dumps({"body": text})}),
    "repr": lambda text: f"CompletedProcess(returncode=1, stdout={text.encode()!r})",
    "docker's log": docker_log,
    "ansible": lambda text: "ok: => " + json.dumps({"stdout": text, "stdout_lines": text.splitlines()}, indent=4),
    "notebook": lambda text: notebook(printed(text)),
    "minified notebook": lambda text: notebook(printed(text.replace("\n", "\r\n")), None),
    "markdown cell": lambda text: notebook({"cell_type": "markdown", "source": text.splitlines(True)}),
    "html": lambda text: f"<pre>{html.escape(text)}</pre>",
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", REPORTS)
def test_a_report_comes_back_whole(kind, route):
    assert read(ROUTES[route](REPORTS[kind])) == find_report(REPORTS[kind]).snapshot


@pytest.mark.parametrize("route", [filled(72), then(filled(70), prefixed("> ")), lambda text: textwrap.fill(text, 90)])
def test_wrapping_at_words_loses_nothing_of_todays_markdown(route):
    assert read(route(MARKDOWN)) == SNAPSHOT


@pytest.mark.parametrize("width", [60, 72, 80, 100])
@pytest.mark.parametrize("kind", ["old markdown", "json"])
def test_wrapping_at_words_loses_no_word_of_the_others(kind, width):
    back, whole = read(filled(width)(REPORTS[kind])), find_report(REPORTS[kind]).snapshot
    assert repr(back).replace(" ", "") == repr(whole).replace(" ", "")
    assert doctor().judge(back).findings == doctor().judge(whole).findings


@pytest.mark.parametrize("indent", [None, 2])
def test_sorted_keys_beside_other_text(indent):
    assert read("Here:\n" + STAMPED(json.dumps(json.loads(JSON), sort_keys=True, indent=indent))) == SNAPSHOT


@pytest.mark.parametrize("route", ["github actions", "gh issue view"])
def test_a_report_of_megabytes_in_a_long_log(route):
    crowd = tuple(Distribution(f"package{n}", "1.0", f"/site/{'x' * 400}/{n}") for n in range(3000))
    large = replace(SNAPSHOT, packages=Packages(SNAPSHOT.packages.distributions + crowd))
    text = dumps(report_document(doctor().judge(SNAPSHOT)) | {"snapshot": encode(large)})
    filler = "".join(f"step {step} loss 0.{step}\n" for step in range(40_000))
    back = read(filler + ROUTES[route](text) + "\n" + filler + TRACEBACK + filler)
    assert back.packages == large.packages
    assert back.symptoms == read(TRACEBACK).symptoms


@pytest.mark.parametrize("route", ["github actions", "quoted", "80 columns", "gh issue view", "notebook"])
@pytest.mark.parametrize("kind", ["markdown", "json"])
def test_a_traceback_beside_a_report_is_judged_with_it(kind, route):
    for text in (TRACEBACK + REPORTS[kind], REPORTS[kind] + TRACEBACK):
        assert ids(doctor().judge(read(ROUTES[route](text))), "error") == ["library-missing", "triton-ptx-version"]


def test_so_is_one_that_was_pasted_into_it():
    text = MARKDOWN.replace("<details>", f"{TRACEBACK}\n<details>", 1)
    assert "library-missing" in ids(doctor().judge(read(text)), "error")


def test_the_words_of_a_report_are_no_log_even_without_its_marker():
    assert read(MARKDOWN.partition("\n")[2].replace(" | State | ", "\tState\t").replace("## ", "")) == SNAPSHOT


def test_an_unknown_error_beside_a_healthy_report_is_not_passed_over():
    healthy = report_markdown(doctor().judge(read("torch 2.5.1+cu124\n")))
    reply = reply_document(doctor().judge(read(f"{healthy}ValueError: too many values\n{SMI}")))
    assert "ValueError" in reply["recognised"]
    assert "No problems found" not in reply["conclusion"]
    assert read(healthy + SMI).driver == "560.28.03"


def test_the_report_counts_over_the_text_and_says_so():
    snapshot = read(f"PyTorch version: 2.2.0\n{MARKDOWN}")
    assert (snapshot.torch, snapshot.host_gpus) == (SNAPSHOT.torch, SNAPSHOT.host_gpus)
    assert snapshot.paste.contradictions[0].taken == SNAPSHOT.distribution("torch").version


@pytest.mark.parametrize("route", ["github actions", "80 columns", "gh issue view"])
@pytest.mark.parametrize("kind", REPORTS)
def test_a_cut_report_is_refused(kind, route):
    text = REPORTS[kind]
    for cut in (text[:-300], text[: len(text) // 3] + TRACEBACK, text[-3000:], JSON + text[:-300]):
        with pytest.raises(UsageError, match=r"truncated|ends before"):
            read(ROUTES[route](cut))


def test_markdown_that_lost_a_wrapped_line_is_refused_even_if_it_parses():
    lines = folded(120)(MARKDOWN[MARKDOWN.index('{"schema') :]).splitlines(True)
    for lost in random.Random(1).sample(range(1, len(lines) - 5), 40):
        if '","' in lines[lost]:
            with pytest.raises(UsageError, match="truncated"):
                find_report("".join(lines[:lost] + lines[lost + 1 :]))


def test_a_reply_may_quote_the_beginning_of_a_report():
    beginning = "\n".join(MARKDOWN.splitlines()[:6])
    assert read(f"{MARKDOWN}\n{prefixed('> ')(beginning)}\nThanks!") == SNAPSHOT
    with pytest.raises(UsageError, match="ends before"):
        read(f"{MARKDOWN}\nNow it says:\n{beginning}")


def test_its_owner_may_reword_a_private_text():
    assert find_report(MARKDOWN.replace("KVM", "a private name")).snapshot.torch == SNAPSHOT.torch


def test_every_command_takes_these_routes(tmp_path):
    machine = dumps(report_document(doctor().judge(read(f"{SMI}torch 2.5.1+cu124\n"))))
    for number, route in enumerate(("github actions", "gh issue view", "docker's log")):
        (tmp_path / f"{number}.log").write_text(ROUTES[route](machine))
    assert [len(group.nodes) for group in report_on_files(doctor(), [str(tmp_path)], 3).groups] == [3]
    assert envdoctor.read_report(tmp_path / "1.log").to_json()["snapshot"] == json.loads(machine)["snapshot"]
    assert run_envdoctor("diff", "0.log", "1.log", "--format", "json", cwd=tmp_path).json["differences"] == []
    judged = run_envdoctor("explain", "-", "--target-from", "2.log", stdin="torch==2.5.1\n", cwd=tmp_path)
    assert "Tesla T4" in judged.stdout
