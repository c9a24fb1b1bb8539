"""The facts and the failures in any text that is no requirements file, alone or beside a report."""

import re
from collections import deque
from dataclasses import fields, replace
from typing import NamedTuple, TypeVar

from envdoctor.matrix import Matrix
from envdoctor.model.fact import NOT_PROBED, known
from envdoctor.model.imports import ImportFailure, Unmet
from envdoctor.model.paste import LIVE, PATHS, Contradiction, Paste, Symptom
from envdoctor.model.python import Distribution, Packages, Requirement
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import satisfies
from envdoctor.pasted.assembly import assemble
from envdoctor.pasted.cleaning import bare_text, line_at, plain_lines, quoted, unwrapped
from envdoctor.pasted.excerpt import Excerpt
from envdoctor.pasted.failures import Failures, read_failures
from envdoctor.pasted.installers import read_installs
from envdoctor.pasted.notes import Authority, Notes
from envdoctor.pasted.readers import read_facts
from envdoctor.probes.host import Host
from envdoctor.probes.packages import Metadata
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
_OF_A_BUILD = {"no-torch", "no-compiler", "no-cl", "no-python-h", "failed-build"}
_LAST_FEW = 50
T = TypeVar("T")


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
    symptoms = snapshot.symptoms + tuple(each for each in prose.symptoms if each not in snapshot.symptoms)
    listed = prose.notes.others | {each.name: each.version for each in snapshot.distributions}
    listed["python"] = snapshot.known_python.version
    installs = max(map(read_installs, prose.texts), key=len)
    readings = (read_failures(text, listed, symptoms) for text in prose.texts)
    failures = max(readings, key=lambda each: sum(not failure.doubt for failure in each.blamed))
    symptoms = tuple(_on_this_system(each, snapshot) for each in symptoms)
    for build in (each for each in installs if each.kind == "build" and each.tool != "compiler"):
        # What an installer's build prints is about it: `No module named 'torch'` says nothing of the environment.
        told = {each.signature for each in scan(" ".join(build.quotes))}
        inside = told - set(build.signatures) if build.signatures else told | _OF_A_BUILD
        symptoms = tuple(each for each in symptoms if each.signature not in inside)
        failures = failures._replace(blamed=(), slip="")
    symptoms = tuple(_with_asker(each, failures) for each in symptoms)
    own = snapshot.known_paste
    paste = replace(
        own,
        failures=_united(own.failures, failures.blamed),
        installs=_united(own.installs, installs),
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


def _with_asker(symptom: Symptom, failures: Failures) -> Symptom:
    """The last frame above a loader's message is often torch's or cffi's, which only opens the library."""
    blames = (each.blame for each in failures.blamed if symptom.signature in each.signatures)
    asker = next((blame.asker for blame in blames if blame.fault in ("library", "link")), None)
    if not asker or symptom.test or symptom.warned:
        return symptom
    keys = ("frame",) if asker == "torch" else ("frame", "importer")
    return replace(symptom, values={**symptom.values, **dict.fromkeys(keys, asker.replace("-", "_"))})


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


def joined(report: Snapshot, source: str, prose: Prose, matrix: Matrix) -> Snapshot:
    """The report's facts count. The text adds its errors, and the facts of which the report says nothing.

    `source` is REPORT, or LIVE for the environment at hand, whose metadata may be read.
    """
    text = assemble(prose.notes, matrix)
    if with_outcomes(text, prose).is_unrecognised and not text.unsettled:
        return report
    own, read = report.paste or Paste(sources=(source,)), text.known_paste
    paste = replace(
        own,
        sources=_united(own.sources, tuple(each for each in read.sources if each != PATHS)),
        contradictions=_united(own.contradictions, _contradictions(report, source, prose.notes, matrix)),
        # That torch once saw a GPU does not clear the machine of the report.
        cuda_available=False if read.cuda_available is False else own.cuda_available,
        errors=_united(own.errors, read.errors),
        abridged=own.abridged or read.abridged,
        unsettled=_united(own.unsettled, read.unsettled),
    )
    unsaid = [field.name for field in fields(report) if getattr(report, field.name) == NOT_PROBED]
    added = {name: getattr(text, name) for name in unsaid} if report.origin == "pasted" else {}
    snapshot = with_outcomes(replace(report, **added, paste=paste), prose)
    failures = tuple(_with_unmet(each, snapshot, is_at_hand=source == LIVE) for each in snapshot.known_paste.failures)
    return replace(snapshot, paste=replace(snapshot.known_paste, failures=failures))


def _contradictions(report: Snapshot, source: str, notes: Notes, matrix: Matrix) -> tuple[Contradiction, ...]:
    """The text's own, and those with the report, which show a text from another environment."""
    torch = known(report.torch)
    stated = {
        "Python": report.known_python.version,
        "torch's CUDA": torch and torch.cuda,
        "the driver": report.known_nvidia.driver,
        **{each.name: each.version for each in map(report.distribution, notes.package_names) if each},
    }
    for subject, value in stated.items():
        if value:
            notes.say(subject, value, source, Authority.SNAPSHOT)
    return assemble(notes, matrix).known_paste.contradictions


def _united(first: tuple[T, ...], second: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(first + second))


def _with_unmet(failure: ImportFailure, snapshot: Snapshot, is_at_hand: bool) -> ImportFailure:
    """With the requirement that is violated."""
    blame = failure.blame
    provider = snapshot.distribution(blame.provider or "")
    if provider is None or blame.unmet or blame.fault not in ("name", "module", "call", "version"):
        return failure
    for holder in filter(None, map(snapshot.distribution, (blame.asker or "", *reversed(failure.through)))):
        # A snapshot keeps only the requirements on the accelerator stack.
        declared = Metadata(Host(), holder.metadata).declared if is_at_hand and holder.metadata else ()
        others = (Requirement(each.name, each.specifier) for each in declared if not each.marker)
        for requirement in (*holder.requires, *others):
            without_builds = re.sub(r"\+[^,]*", "", requirement.specifier)
            if requirement.name == provider.name and satisfies(provider.version, without_builds) is False:
                unmet = Unmet(holder.name, provider.name, requirement.specifier)
                return replace(failure, blame=replace(blame, unmet=unmet))
    return failure
