"""The facts and the failures in any text that is neither a report nor a requirements file."""

import re
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from envdoctor.model.fact import known
from envdoctor.model.paste import InstallFailure, Paste, Symptom
from envdoctor.model.python import Distribution, Packages
from envdoctor.model.snapshot import Snapshot
from envdoctor.pasted.cleaning import bare_text, plain_lines, unwrapped
from envdoctor.pasted.excerpt import Excerpt
from envdoctor.pasted.failures import Failures, read_failures
from envdoctor.pasted.installers import read_installs
from envdoctor.pasted.notes import Notes
from envdoctor.pasted.quoting import line_at, quoted
from envdoctor.pasted.readers import read_facts
from envdoctor.signatures import scan

# A failure without an exception. TensorFlow's and torchrun's lines that begin with `E` are printed by healthy runs too.
_CRASHED = re.compile(r"Segmentation fault|Illegal instruction|Bus error|Floating point exception|panicked at")
_FAILED = re.compile(
    r"^\W{0,3}(?:ERROR|Error|error|FATAL|Fatal|fatal)\b(?: [\w ]{1,30})?[:\]]|: (?:fatal )?error\b[\w ]{0,9}:"
    rf"|{_CRASHED.pattern}|core dumped|^Killed$|\d {{1,9}}[Kk]illed\b|^Aborted|terminate called|[Kk]ernel .{{0,20}}died"
    r"|(?:CUDA|HIP|NCCL|cuDNN) (?:error|failure)|Traceback \(most recent|command not found|is not recognized as an"
    r"|CMake Error|\bFAILED\b|\b[Ff]ailed(?:: |\.?$| with )|^\W{0,3}(?:Failed to|Unable to|Could not|Cannot) ",
    re.MULTILINE,
)
# It follows every failure, and says least.
_EXITED = re.compile(r"(?i)(?:exit|return)(?:ed with)? ?(?:code|status):? -?[1-9]")
_NO_FAILURE = re.compile(
    r"dependency resolver does not|Ignored the following|(?i:warn)|# ?error|nvidia-smi|nvcc: comm|-exited-with"
)
_NO_CUDA_ON_A_MAC = 'the program asks for CUDA, which macOS does not have: use the device "mps" or "cpu"'
_LAST_FEW = 50


class Prose(NamedTuple):
    notes: Notes
    symptoms: tuple[Symptom, ...]
    # Cleaned; a second time as it stands, if lines were joined.
    texts: tuple[str, ...]


def read_prose(excerpt: Excerpt) -> Prose:
    """Unwrapping is a guess. So where it joins lines, they are also read as they stand, and none can be lost."""
    lines = plain_lines(excerpt.text)
    whole_lines = unwrapped(lines)
    texts = [bare_text(whole_lines)]
    notes, symptoms = read_facts(texts[0]), scan(texts[0])
    if len(whole_lines) < len(lines):
        texts.append(bare_text(lines))
        notes.complete_from(read_facts(texts[1]))
        symptoms = _fullest(symptoms, scan(texts[1]))
    if excerpt.abridged:
        notes.abridged = True
        notes.unsettled.append("the log has more messages than are read: pass the part around the failure")
    return Prose(notes, symptoms, tuple(texts))


def _fullest(first: tuple[Symptom, ...], second: tuple[Symptom, ...]) -> tuple[Symptom, ...]:
    """Each kind of message from the reading in which more of it was recognised; between equals, from the first."""

    def longest(symptoms: tuple[Symptom, ...], signature: str) -> int:
        return max((len(each.text.replace(" ", "")) for each in symptoms if each.signature == signature), default=-1)

    fuller = {each.signature for each in second if longest(second, each.signature) > longest(first, each.signature)}
    kept = [each for each in first if each.signature not in fuller]
    return (*kept, *(each for each in second if each.signature in fuller))


def with_outcomes(snapshot: Snapshot, prose: Prose) -> Snapshot:
    """Adds what failed in the text, once all that is known of its environment has been put together."""
    python = known(snapshot.python)
    symptoms = snapshot.symptoms + tuple(each for each in prose.symptoms if each not in snapshot.symptoms)
    listed = prose.notes.others | {each.name: each.version for each in snapshot.distributions}
    listed["python"] = python.version if python else None
    installs = max(map(read_installs, prose.texts), key=len)
    readings = (read_failures(text, listed, symptoms) for text in prose.texts)
    failures = max(readings, key=lambda each: sum(not failure.doubt for failure in each.blamed))
    symptoms = tuple(_on_this_system(each, snapshot) for each in symptoms)
    for build in (each for each in installs if each.kind == "build" and each.tool != "compiler"):
        failures, symptoms = _beside(build, failures, symptoms)
    symptoms = tuple(_with_asker(each, failures) for each in symptoms)
    own = snapshot.paste or Paste()
    paste = replace(
        own,
        failures=tuple(dict.fromkeys(own.failures + failures.blamed)),
        installs=tuple(dict.fromkeys(own.installs + installs)),
        slip=failures.slip or own.slip,
        failure=_unexplained(prose.texts[0], failures, symptoms) or own.failure,
    )
    snapshot = replace(snapshot, symptoms=symptoms, paste=paste)
    # Of the packages outside the stack, only those that a failure is about are kept.
    packages = known(snapshot.packages) or Packages(complete=False)
    unlisted = (name for name in paste.packages if not packages.get(name))
    added = tuple(Distribution(name, version) for name in unlisted if (version := prose.notes.others.get(name)))
    if not added or packages.complete:
        return snapshot
    return replace(snapshot, packages=replace(packages, distributions=packages.distributions + added))


def _unexplained(text: str, failures: Failures, symptoms: tuple[Symptom, ...]) -> str:
    """The failure that the text ends with, unless it is known to be the program's own."""
    unrelated = {each.signature for each in symptoms if each.weight == "unrelated"}
    if failures.last and not any(each.signature in unrelated for each in scan(failures.last)):
        return failures.last
    if failures.slip or unrelated:
        # A mistake of the program's does not account for a crash of the interpreter.
        return _last_line(text, _CRASHED)
    return _last_line(text, _FAILED, _EXITED, _CRASHED)


def _beside(
    build: InstallFailure, failures: Failures, symptoms: tuple[Symptom, ...]
) -> tuple[Failures, tuple[Symptom, ...]]:
    """What an installer's build prints is about it: `No module named 'torch'` says nothing of the environment."""
    told = {each.signature for each in scan(" ".join(build.quotes))} - set(build.signatures)
    inside = {"no-torch", "no-compiler", "no-cl", "no-python-h", "failed-build"} if not build.signatures else set()
    kept = tuple(each for each in symptoms if each.signature not in told | inside)
    return failures._replace(blamed=(), slip=""), kept


def _with_asker(symptom: Symptom, failures: Failures) -> Symptom:
    """The last frame above a loader's message is often torch's or cffi's, which only opens the library."""
    blames = (each.blame for each in failures.blamed if symptom.signature in each.signatures)
    asker = next((blame.asker for blame in blames if blame.fault in ("library", "link")), None)
    if not asker or symptom.test or symptom.warned:
        return symptom
    module = asker.replace("-", "_")
    keys = ("frame",) if asker == "torch" else ("frame", "importer")
    return replace(symptom, values={**symptom.values, **dict.fromkeys(keys, module)})


def _on_this_system(symptom: Symptom, snapshot: Snapshot) -> Symptom:
    if symptom.signature == "cpu-build" and snapshot.known_system.os == "macos":
        return replace(symptom, weight="unrelated", causes=(), meaning=_NO_CUDA_ON_A_MAC)
    return symptom


def _last_line(text: str, *patterns: re.Pattern[str]) -> str:
    """The last line that shows a failure, by the first of these patterns that finds one."""
    for pattern in patterns:
        for found in reversed(deque(pattern.finditer(text), _LAST_FEW)):
            line = line_at(text, found.start())
            if not _NO_FAILURE.search(line):
                return quoted(line)
    return ""
