"""A snapshot that is fit to be shown to anyone."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from envdoctor.engine.judge import unread_symptoms
from envdoctor.model.codec import rewrite_texts, texts_of
from envdoctor.model.fact import TextKind, known
from envdoctor.model.paste import Symptom
from envdoctor.model.python import Distribution
from envdoctor.model.report import Report
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import canonical_name
from envdoctor.redaction.redactor import Redactor
from envdoctor.redaction.vocabulary import is_public_package

T = TypeVar("T")
_WORD = re.compile(r"\w+")


def redact(snapshot: Snapshot, beside: T, redactor: Redactor | None = None) -> tuple[Snapshot, T]:
    """`beside` is whatever else will be shown with it, such as its policy, and gets the same placeholders."""
    redactor = redactor or Redactor()
    redactor.public.learn(snapshot)
    private = replace(without_unrelated_packages(snapshot, redactor.public.has_distribution), redacted=True)
    redactor.learn(private, beside)
    public, beside = rewrite_texts((private, beside), redactor)
    return replace(public, symptoms=(*public.symptoms, *_lost_symptoms(private, public, redactor))), beside


def redact_findings(report: Report, redactor: Redactor) -> Report:
    """Judging adds what no snapshot holds: why a check crashed, a plugin's words, the rows of a matrix overlay."""

    def rewrite(text: str, kind: TextKind | None, key: str) -> str:
        return redactor(text, kind, key) if key == "reason" else redactor.advice(text, kind, key)

    return rewrite_texts(report, rewrite)


def _lost_symptoms(private: Snapshot, public: Snapshot, redactor: Redactor) -> Iterator[Symptom]:
    """A message may be recognised by something private, such as a container's name. Then its reading is stored."""
    for before, after in zip(private.smoke, public.smoke, strict=True):
        symptoms = unread_symptoms(before, private)
        if list(map(_identity, symptoms)) == list(map(_identity, unread_symptoms(after, public))):
            continue
        rewrite = partial(_excerpt, redactor, _words_of(before) - _words_of(after))
        for symptom in symptoms:
            values = {name: rewrite(value) for name, value in symptom.values.items()}
            yield replace(symptom, text=rewrite(symptom.text), values=values, test=after.key)


def _words_of(result: SmokeResult) -> set[str]:
    return set(_WORD.findall(f"{result.output} {result.detail}"))


def _excerpt(redactor: Redactor, hidden: set[str], text: str) -> str:
    """An excerpt may lack what marked a word as private in the whole text, so the words `hidden` there go too."""

    def without(word: re.Match[str]) -> str:
        return redactor(word[0], TextKind.PATH, "") if word[0] in hidden else word[0]

    return _WORD.sub(without, redactor(text, None, ""))


def _identity(symptom: Symptom) -> tuple[str, bool, set[str]]:
    return symptom.signature, symptom.warned, set(symptom.values)


def without_unrelated_packages(snapshot: Snapshot, is_listed: Callable[[str], bool] = is_public_package) -> Snapshot:
    """A package that asks nothing of the stack and is named in no other fact keeps only its name and version, if it
    `is_listed`. Any other is only counted.
    """
    packages, imports = known(snapshot.packages), snapshot.known_imports
    if packages is None:
        return snapshot
    rest = replace(snapshot, packages=replace(packages, distributions=()), imports=replace(imports, imported=()))
    words = canonical_name(" ".join(text for text, _, _ in texts_of(rest)))
    kept, gone = [], set()
    for each in packages.distributions:
        name = canonical_name(each.name)
        is_named = name in words and re.search(rf"(?<![a-z]){re.escape(name)}(?![a-z])", words)
        if each.requires or is_public_package(each.name) or is_named:
            kept.append(each)
        elif is_listed(each.name):
            kept.append(Distribution(each.name, each.version, installer=each.installer, editable=each.editable))
        else:
            gone.add(each.name)
    omitted = packages.omitted + len(packages.distributions) - len(kept)
    if imports.imported:
        imported = tuple(name for name in imports.imported if name not in gone)
        snapshot = replace(snapshot, imports=replace(imports, imported=imported))
    return replace(snapshot, packages=replace(packages, distributions=tuple(kept), omitted=omitted))
