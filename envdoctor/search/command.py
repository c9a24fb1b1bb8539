"""Runs the user's `--until` command in the scratch copy, and blames its failure."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from envdoctor.attribution import PackageOwners, attribute
from envdoctor.model.imports import Blame, Program
from envdoctor.model.python import Interpreter
from envdoctor.pasted.failures import last_traceback
from envdoctor.probes import process
from envdoctor.probes.excerpts import start_of
from envdoctor.probes.host import Host
from envdoctor.probes.imports.program import ProgramImports
from envdoctor.probes.imports.providers import Providers
from envdoctor.search.problems import Problem
from envdoctor.search.scratch_copy import ScratchCopy

_PATH = re.compile(r"""[^\s"';&|()=]*[/\\](?:bin|Scripts)(?=[/\\])""")
# conda's and an embedded one lie in no `Scripts`, and a path may have blanks.
_PYTHON_EXE = re.compile(r""""[^"]*\\python(?:\.exe)?"|[^\s"&|()]*\\python(?:\.exe)?(?=\s)""", re.IGNORECASE)
_ERROR_KEPT = 300


def run_command(command: str, copy: ScratchCopy, original: Interpreter, host: Host) -> process.Completed:
    def in_the_copy(path: re.Match[str]) -> str:
        folder = os.path.dirname(os.path.expandvars(os.path.expanduser(path[0]))) or os.curdir
        is_original = original.kind != "system" and os.path.realpath(folder) == os.path.realpath(original.prefix or "")
        return copy.scripts if is_original else path[0]

    def the_copys_python(program: re.Match[str]) -> str:
        path = os.path.expandvars(program[0].strip('"'))
        is_original = os.path.normcase(os.path.abspath(path)) == os.path.normcase(original.executable or "")
        return f'"{copy.executable}"' if is_original else program[0]

    # A command that names the environment's own programs would otherwise test the original.
    if os.name == "nt":
        command = _PYTHON_EXE.sub(the_copys_python, command)
    command = _PATH.sub(in_the_copy, command)
    line: Sequence[str] = ["/bin/sh", "-c", command]
    if os.name == "nt":
        # As one text, since the quoting of a list of arguments is not cmd.exe's.
        line = f'"{host.environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{command}"'
    return process.run(line, timeout=host.timeout, env=_variables(copy, host.environ))


def _variables(copy: ScratchCopy, environ: Mapping[str, str]) -> dict[str, str]:
    folders = dict.fromkeys((os.path.dirname(copy.executable), copy.scripts))
    return {
        **environ,
        "PATH": os.pathsep.join((*folders, environ.get("PATH", os.defpath))),
        "VIRTUAL_ENV": copy.prefix,
        "UV_PROJECT_ENVIRONMENT": copy.prefix,
        "UV_NO_SYNC": "1",
    }


def problem_in(done: process.Completed, providers: Providers, host: Host) -> Problem:
    def owner_of_path(path: str) -> str | None:
        return next(iter(providers.records.owners(path)), None)

    chain = () if done.timed_out else last_traceback(done.output, owner_of_path)
    if not chain:
        last_words = start_of(done.output.splitlines()[-1], _ERROR_KEPT) if done.output else ""
        return Problem(Blame("unknown", ": ".join(filter(None, (f"it {done.failure}", last_words)))))
    blame = attribute(chain, PackageOwners(providers.by_name, providers.owner_of))
    frames = [frame for error in chain for frame in error.frames]
    through = tuple(dict.fromkeys(frame.package for frame in frames if frame.package))
    blame = replace(blame, error=start_of(blame.error, _ERROR_KEPT))
    if blame.provider or blame.asker:
        return Problem(blame, None, through)
    program = ProgramImports(host, providers)
    if host.is_file(blame.path):
        program.add(Program(sources=(blame.path,)))
    imported = (wanted.package for wanted in program.wanted.values() if wanted.package)
    return Problem(blame, None, through, tuple(dict.fromkeys((*reversed(through), *imported))))
