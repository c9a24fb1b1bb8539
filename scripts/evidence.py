"""Rebuild real environments, and judge envdoctor, `pip check` and `uv pip check` on them, for docs/evidence.md.

The cases are in evidence.toml. This needs Linux on x86-64, Python 3.11, and uv, pip and envdoctor in the
interpreter that runs it. Each environment is deleted after its case.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from envdoctor.model.versions import canonical_name
from envdoctor.toml import parse_toml

ROOT = Path(__file__).parents[1]
EXCLUDE_NEWER = "2026-12-26T00:00:00Z"
TOOLS = ("envdoctor", "pip check", "uv pip check")


@dataclass
class Case:
    """The header of evidence.toml explains the fields."""

    name: str
    group: str
    install: list[str]
    program: str
    force: list[str] = field(default_factory=list)
    uninstall: list[str] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    error: str = ""
    at_fault: list[str] = field(default_factory=list)


@dataclass
class Result:
    """What happened in one case. `exit_codes` and `complaints` have an entry for each tool."""

    commit: str
    exit_codes: dict[str, int]
    complaints: dict[str, str]
    repaired: bool = False
    log: str = ""


class Environment:
    """One case's virtual environment and program, in a folder of their own."""

    def __init__(self, case: Case, folder: Path, options: argparse.Namespace) -> None:
        self.case, self.folder, self.options = case, folder, options
        self.python = str(folder / "venv/bin/python")
        self.offline = [] if options.online else ["unshare", "--map-root-user", "--net"]
        self.program = [*self.offline, "python", "main.py"]
        self.log = ""
        self.variables = {
            **os.environ,
            **{name: value.format(outside=folder / "outside") for name, value in case.variables.items()},
            "VIRTUAL_ENV": str(folder / "venv"),
            "PATH": f"{folder}/venv/bin:{os.environ['PATH']}:{Path(sys.executable).parent}",
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, input="", capture_output=True, text=True, errors="replace"
        )
        self.log += f"$ {shlex.join(command)}\n{done.stdout}{done.stderr}exit {done.returncode}\n"
        return done

    def uv(self, *arguments: str) -> None:
        done = self.run("uv", *arguments)
        if done.returncode:
            raise NoResult(done.stderr)

    def build(self) -> None:
        case = self.case
        install = ["pip", "install", "--only-binary", ":all:", "--exclude-newer", EXCLUDE_NEWER]
        cpu_torch = ["--find-links", self.options.cpu_torch] if any("+cpu" in pin for pin in case.install) else []
        self.uv("venv", "--python", "3.11", "venv")
        self.uv(*install, *cpu_torch, *case.install)
        if case.force:
            self.uv(*install, "--no-deps", *case.force)
        if case.uninstall:
            self.uv("pip", "uninstall", *case.uninstall)
        if case.outside:
            self.uv(*install, "--no-deps", "--target", "outside", *case.outside)
        (self.folder / "main.py").write_text(case.program)
        # uv compiles no bytecode and envdoctor writes none, so every trial would compile torch again.
        self.run(*self.offline, "python", "-c", "import torch")

    def confirm_truth(self) -> None:
        done = self.run(*self.program)
        if not self.case.error and done.returncode:
            raise NoResult(f"its program should pass, and failed:\n{done.stderr[-1500:]}")
        if self.case.error and (done.returncode == 0 or self.case.error not in done.stdout + done.stderr):
            raise NoResult(f"its program should fail with {self.case.error!r}, and gave:\n{done.stderr[-1500:]}")

    def envdoctor(self, verb: str) -> list[str]:
        examined = ["--python", self.python, "--source", "main.py", "--timeout", self.options.timeout]
        return [sys.executable, "-m", "envdoctor", verb, *examined]

    def check(self) -> dict[str, tuple[int, str]]:
        """Each tool's exit code, and what it complains of."""
        doctor = self.run(*self.offline, *self.envdoctor("check"), "--format", "json")
        pip = self.run(sys.executable, "-m", "pip", "--python", self.python, "check")
        uv = self.run("uv", "pip", "check", "--python", self.python)
        return {
            "envdoctor": (doctor.returncode, errors_in(doctor.stdout)),
            "pip check": (pip.returncode, pip.stdout),
            "uv pip check": (uv.returncode, uv.stderr),
        }

    def repair(self) -> bool:
        search = ["--until", shlex.join(self.program), "--max-seconds", self.options.timeout]
        plan = self.run(*self.envdoctor("fix"), *search, "--format", "sh")
        (self.folder / "fix.sh").write_text(plan.stdout)
        # Sourced, because a fix may set a variable.
        return self.run("bash", "-c", f". ./fix.sh && {shlex.join(self.program)}").returncode == 0


class NoResult(Exception):
    """The environment could not be built, or is not what its case says."""


def errors_in(report: str) -> str:
    """The title and packages of each error. Its evidence is left out, since a traceback names bystanders too."""
    findings = json.loads(report)["findings"] if report else []
    errors = [finding for finding in findings if finding["severity"] == "error"]
    return "\n".join(f"{error['title']} ({', '.join(error['packages'])})" for error in errors)


def fails(case: Case, result: Result, tool: str) -> bool:
    """A tool that could not finish has not caught a broken environment, and has still stopped a healthy one."""
    return result.exit_codes[tool] == 1 if case.error else result.exit_codes[tool] != 0


def names_the_fault(case: Case, result: Result, tool: str) -> bool:
    words = {canonical_name(word) for word in re.findall(r"\w+(?:-\w+)*", result.complaints[tool])}
    return fails(case, result, tool) and not words.isdisjoint(case.at_fault)


def table(results: list[tuple[Case, Result]]) -> str:
    def counts(question: Callable[[Case, Result, str], bool], among: list[tuple[Case, Result]]) -> list[str]:
        return [str(sum(question(case, result, tool) for case, result in among)) for tool in TOOLS]

    rows = [["Environments", "The tool", *TOOLS], ["---"] * 5]
    for group in dict.fromkeys(case.group for case, _ in results):
        broken = [(case, result) for case, result in results if case.group == group and case.error]
        healthy = [(case, result) for case, result in results if case.group == group and not case.error]
        rows += [
            [f"{len(broken)} broken, {group}", "fails it", *counts(fails, broken)],
            ["", "names a package at fault", *counts(names_the_fault, broken)],
            ["", "repairs it", str(sum(result.repaired for _, result in broken)), "n/a", "n/a"],
            [f"{len(healthy)} healthy, {group}", "raises a false alarm", *counts(fails, healthy)],
        ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def summary(case: Case, result: Result) -> str:
    verdicts = [
        f"{tool} exits {result.exit_codes[tool]}" + (" and names it" if names_the_fault(case, result, tool) else "")
        for tool in TOOLS
    ]
    state = "healthy" if not case.error else "broken, repaired" if result.repaired else "broken, not repaired"
    return f"{case.name} ({state}, at {result.commit}): {'; '.join(verdicts)}"


def measure(case: Case, options: argparse.Namespace) -> Result:
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip()
    with tempfile.TemporaryDirectory(dir=options.build_in) as folder:
        environment = Environment(case, Path(folder).resolve(), options)
        environment.build()
        environment.confirm_truth()
        answers = environment.check()
        repaired = bool(case.error) and environment.repair()
    exit_codes = {tool: code for tool, (code, _) in answers.items()}
    complaints = {tool: text for tool, (_, text) in answers.items()}
    return Result(commit, exit_codes, complaints, repaired, environment.log)


def read_cases() -> list[Case]:
    groups = parse_toml((ROOT / "scripts/evidence.toml").read_text())
    return [Case(name, group, **fields) for group, cases in groups.items() for name, fields in cases.items()]


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a case or a group (default: all)")
    parser.add_argument("--results", type=Path, default=ROOT / "build/evidence", help="default: build/evidence")
    parser.add_argument("--resume", action="store_true", help="run only the cases that have no saved result")
    parser.add_argument("--timeout", default="1800", metavar="S", help="envdoctor's --timeout and --max-seconds")
    parser.add_argument("--build-in", metavar="DIR", help="where environments go; best on the disk of uv's cache")
    parser.add_argument("--online", action="store_true", help="leave programs their network, where unshare is refused")
    parser.add_argument(
        "--cpu-torch",
        default="https://download.pytorch.org/whl/cpu/torch/",
        metavar="LINKS",
        help="a page or an absolute folder that has torch's +cpu wheel (default: %(default)s)",
    )
    return parser


def main() -> int:
    options = parser().parse_args()
    cases = read_cases()
    if unknown := set(options.names) - {name for case in cases for name in (case.name, case.group)}:
        parser().error(f"no case or group is named {min(unknown)}")
    chosen = [case for case in cases if not options.names or {case.name, case.group} & set(options.names)]
    options.results.mkdir(parents=True, exist_ok=True)
    results = []
    for case in chosen:
        saved = options.results / f"{case.name}.json"
        if options.resume and saved.exists():
            result = Result(**json.loads(saved.read_text()))
        else:
            saved.unlink(missing_ok=True)
            try:
                result = measure(case, options)
            except NoResult as reason:
                print(f"{case.name} has no result: {reason}", file=sys.stderr)
                continue
            saved.write_text(json.dumps(asdict(result), indent=1))
        results.append((case, result))
        print(summary(case, result), file=sys.stderr)
    print(table(results))
    return 0 if len(results) == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
