"""How scripts/evidence.py scores the tools. No environment is built."""

import json
import runpy
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/evidence.py"
evidence = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
BROKEN = evidence.Case("broken", "tuned", [], "", error="ImportError", at_fault=["huggingface-hub"])
HEALTHY = evidence.Case("healthy", "tuned", [], "")


def result(exit_codes, complaint="", repaired=False):
    by_tool = dict(zip(evidence.TOOLS, exit_codes, strict=True))
    return evidence.Result("abc1234", by_tool, dict.fromkeys(evidence.TOOLS, complaint), repaired)


@pytest.mark.parametrize("tool", evidence.TOOLS)
@pytest.mark.parametrize(
    ("exit_code", "complaint", "named"),
    [
        (1, "diffusers needs `Huggingface_Hub>=0.20`", True),
        (1, "diffusers needs huggingface-hub.", True),
        (1, "diffusers needs huggingface-hub-extras", False),
        (1, "diffusers cannot be imported", False),
        (0, "huggingface-hub", False),
        (3, "huggingface-hub", False),
    ],
)
def test_a_tool_names_the_fault_when_it_fails_with_the_whole_name(tool, exit_code, complaint, named):
    assert evidence.names_the_fault(BROKEN, result([exit_code] * 3, complaint), tool) is named


def test_neither_warnings_nor_tracebacks_count_as_naming():
    findings = [
        {"severity": "error", "title": "a cannot be imported", "packages": ["a", "b"], "evidence": ["c/x.py"]},
        {"severity": "warning", "title": "d is old", "packages": ["d"]},
    ]
    assert evidence.errors_in(json.dumps({"findings": findings})) == "a cannot be imported (a, b)"


def test_the_table_counts_an_unfinished_check_against_the_tool():
    results = [
        (BROKEN, result([1, 1, 0], "huggingface-hub", repaired=True)),
        (BROKEN, result([3, 1, 0], "numpy")),
        (HEALTHY, result([3, 0, 1])),
    ]
    assert evidence.table(results).splitlines()[2:] == [
        "| 2 broken, tuned | fails it | 1 | 2 | 0 |",
        "|  | names a package at fault | 1 | 1 | 0 |",
        "|  | repairs it | 1 | n/a | n/a |",
        "| 1 healthy, tuned | raises a false alarm | 1 | 0 | 1 |",
    ]


def test_every_broken_case_and_no_healthy_one_has_a_package_at_fault():
    cases = evidence.read_cases()
    assert {case.name for case in cases if case.error} == {case.name for case in cases if case.at_fault}


def test_a_saved_result_is_resumed(tmp_path):
    (tmp_path / "plain-cpu-torch.json").write_text(json.dumps(asdict(result([0, 1, 0]))))
    command = [sys.executable, SCRIPT, "plain-cpu-torch", "--resume", "--results", tmp_path]
    assert "| 1 healthy, tuned | raises a false alarm | 0 | 1 | 0 |" in subprocess.check_output(command, text=True)
