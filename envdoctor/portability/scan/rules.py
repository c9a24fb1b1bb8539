"""The table of backends and rules, and its look-ups."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cache

from envdoctor.frozen import frozen
from envdoctor.plugin import Check
from envdoctor.toml import parse_toml

GROUPS = ("device placement", "device-specific operations", "outside libraries")


@frozen
class BackendProfile:
    name: str
    title: str
    device: str
    synchronize: str
    collectives: str
    kernels: str
    # By which code tests for it: `is_hip`, `device.type == "mps"`.
    words: Sequence[str]
    sources: Sequence[str]
    # `torch.cuda` drives it, so a test for CUDA passes there and guards nothing.
    answers_as_cuda: bool = False
    system: str = "Linux"


@frozen
class Rule:
    key: str
    id: str
    group: str
    message: str
    # By backend, or `default`. A backend without a severity has nothing to fear from this rule.
    severity: Mapping[str, str]
    replacement: Mapping[str, str]
    sources: Sequence[str]
    what: str = ""
    # Dotted names, each with all that is below it. The longest match wins.
    calls: Sequence[str] = ()
    modules: Sequence[str] = ()
    distributions: str = ""
    message_on: Mapping[str, str] = field(default_factory=dict)

    def severity_on(self, backend: BackendProfile) -> str | None:
        severity = self.severity.get(backend.name, self.severity.get("default", "none"))
        return None if severity == "none" else severity

    def wording(self, backend: BackendProfile, subject: str) -> tuple[str, str]:
        """The message and the replacement."""
        message = self.message_on.get(backend.name, self.message)
        replacement = self.replacement.get(backend.name) or self.replacement["default"]
        words = {**vars(backend), "subject": subject, "member": subject.rpartition(".")[2]}
        return message.format_map(words), replacement.format_map(words)


@frozen
class RuleTable:
    backends: Mapping[str, BackendProfile]
    rules: Mapping[str, Rule]
    ids: Sequence[str]
    # Dotted names to the keys of their rules.
    calls: Mapping[str, str]
    modules: Mapping[str, str]
    library_names: set[str]

    def for_distribution(self, name: str) -> str | None:
        rules = self.rules.values()
        return next((rule.key for rule in rules if rule.distributions and re.fullmatch(rule.distributions, name)), None)


def longest_match(names: Mapping[str, str], dotted: str) -> str | None:
    while dotted and dotted not in names:
        dotted = dotted.rpartition(".")[0]
    return dotted or None


def scan_checks(finding_id: str) -> list[Check]:
    """The id in the form that `explain` describes. The check itself finds nothing in a snapshot."""
    checks = []
    for rule in table().rules.values():
        if rule.id == finding_id and rule.what:
            backends = [each for each in table().backends.values() if rule.severity_on(each)]
            why = "`envdoctor scan` rates it " + ", ".join(f"{rule.severity_on(b)} on {b.name}" for b in backends)
            fix = "; ".join(f"{each.name}: {rule.wording(each, 'NAME')[1]}" for each in backends)
            checks.append(Check(rule.id, lambda *_: (), rule.what, why, fix, tuple(rule.sources)))
    return checks


@cache
def table() -> RuleTable:
    with open(os.path.join(os.path.dirname(__file__), "rules.toml"), encoding="utf-8") as file:
        document = parse_toml(file.read())
    rules = [Rule(key, **row) for key, row in document["rule"].items()]
    return RuleTable(
        backends={name: BackendProfile(name, **row) for name, row in document["backend"].items()},
        rules={rule.key: rule for rule in rules},
        ids=sorted({rule.id for rule in rules if rule.severity}),
        calls={name: rule.key for rule in rules for name in rule.calls},
        modules={name: rule.key for rule in rules for name in rule.modules},
        library_names={name.lower() for rule in rules for name in rule.modules if "." not in name},
    )
