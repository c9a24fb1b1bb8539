"""Text as people bring it reads as the clean text does, and no text breaks a reader."""

import html
import io
import json
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.diagnosis import Doctor
from envdoctor.engine.discovery import discover
from envdoctor.errors import UsageError
from envdoctor.model.codec import decode, encode
from envdoctor.model.snapshot import Snapshot
from envdoctor.pasted import decoding
from envdoctor.render.summary import summary
from tests.pasted.texts import ALL, COLLECT_ENV, MATRIX, SMI, TRACEBACK, read


def each_line(form):
    return lambda text: "".join(form(line) + "\n" for line in text.splitlines())


def prefixed(prefix):
    return each_line(lambda line: prefix + line)


def notebook(text):
    output = {"output_type": "stream", "name": "stdout", "text": text.splitlines(keepends=True)}
    return json.dumps({"cells": [{"cell_type": "code", "source": ["torch==1.0.0"], "outputs": [output]}]}, indent=1)


DECORATIONS = {
    "quoted": prefixed("> "),
    "indented": prefixed("    "),
    "rank": prefixed("[rank3]: "),
    "ray": prefixed("\x1b[36m(Worker pid=4242, ip=10.0.0.7)\x1b[0m "),
    "vllm": prefixed("(EngineCore_0 pid=77) ERROR 03-09 12:00:01 [core.py:387] "),
    "ci": prefixed("2025-03-09T12:00:01.1234567Z "),
    "logging": prefixed("2025-03-09 12:00:01,123 - train - INFO - "),
    "compose": prefixed("trainer-1  | "),
    "buildkit": prefixed("#12 3.141 "),
    "colour": each_line(lambda line: f"\x1b[1;31m{line}\x1b[0m"),
}
SPELLINGS = {
    "fenced": lambda text: f"Hello,\n```text\n{text}```\nThanks",
    "full-width colon": lambda text: text.replace(":", "\uff1a"),
    "no-break space": lambda text: text.replace(" ", "\xa0"),
    "curly quotes": lambda text: text.replace('"', "\u201d"),
    "box characters": lambda text: text.replace("|", "\u2502"),
    "entities": lambda text: html.escape(text).replace(" ", "&nbsp;"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
}
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
OTHERS = {
    "panel": each_line(lambda line: f"\u2502 {line:<100} \u2502" if "|" not in line else line),
    "collapsed": lambda text: " ".join(text.split()),
    "cut at the edge": each_line(lambda line: "\n".join(line[at : at + 80] for at in range(0, len(line), 80))),
    "wrapped": each_line(lambda line: textwrap.fill(line, 72)),
    "shift-jis": lambda text: f"環境の表示：\n{text}ソフト".encode("cp932"),  # noqa: RUF001
    "gbk": lambda text: f"环境信息：\n{text}谢谢".encode("gbk"),  # noqa: RUF001
    "windows-1252": lambda text: f"Größe\n{text}".encode("cp1252"),
    "appended by PowerShell": lambda text: b"log\r\n" + text.replace("\n", "\r\n").encode("utf-16-le"),
    "notebook": notebook,
    "json string": lambda text: json.dumps({"level": "error", "message": text}),
    "docker's json": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"})),
}


def result(text):
    snapshot = read(text)
    return summary(snapshot), snapshot.torch, snapshot.packages, [each.signature for each in snapshot.symptoms]


@pytest.mark.parametrize("name", [*DECORATIONS, *SPELLINGS, *OTHERS])
def test_one_kind_of_damage_changes_nothing(name):
    damage = (DECORATIONS | SPELLINGS | OTHERS)[name]
    assert {kind: result(damage(text)) for kind, text in ALL.items()} == {kind: result(t) for kind, t in ALL.items()}


@given(*(st.sampled_from(list(choices)) for choices in (ALL, DECORATIONS, SPELLINGS, ENCODINGS)))
def test_nor_do_several(kind, decoration, spelling, encoding):
    assert result(SPELLINGS[spelling](DECORATIONS[decoration](ALL[kind])).encode(encoding)) == result(ALL[kind])


TEXTS = (*ALL.values(), *(path.read_text("utf-8") for path in Path(__file__).with_name("installer_logs").iterdir()))
WORDS = sorted({word for text in TEXTS for word in (*text.split(), *text.splitlines())})
DOCTOR = Doctor(discover(), MATRIX)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(WORDS) | st.text(max_size=6) | st.sampled_from(['{"', "\\u", "\\n", "9" * 5000])),
    st.sampled_from(["", " ", "\n"]),
)
@pytest.mark.slow
def test_any_text_is_judged_without_a_crash_and_can_be_stored(words, joint):
    snapshot = read("log " * 3000 + "\n" + joint.join(words))
    assert DOCTOR.report(snapshot).crashes == ()
    assert decode(Snapshot, json.loads(json.dumps(encode(snapshot)))) == snapshot


@pytest.mark.parametrize("joint", ["\n", " "])
def test_what_stands_in_the_middle_of_a_long_log_is_read(joint):
    filler = "".join(f"step {step} loss 0.{step}{joint}" for step in range(70_000))
    inner = (COLLECT_ENV + TRACEBACK).replace("\n", joint)
    assert result(filler + inner + filler) == result(inner)


def test_a_log_that_was_read_only_in_part_never_passes():
    filler = "".join(f"step {step} loss 0.{step}\n" for step in range(40_000))
    many = "".join(f"see {'x' * count}: undefined symbol?\n" for count in range(30))
    report = DOCTOR.judge(read(COLLECT_ENV + filler + many + filler))
    assert (report.snapshot.paste.abridged, report.exit_code) == (True, 3)


def test_a_stream_past_the_limit_is_refused():
    with pytest.raises(UsageError, match="larger than"):
        list(decoding.chunks_of(io.BytesIO(SMI.encode()), "the pipe", limit=100))
