"""The facts of a report, folded away in sections."""

from collections.abc import Iterator

from envdoctor.comparison.view import section_of, view_of
from envdoctor.model.fact import NOT_PROBED, known
from envdoctor.model.snapshot import Snapshot
from envdoctor.render.markdown_text import details, fenced
from envdoctor.render.shortening import clipped

# Whatever is not named here goes with the machine.
_TITLES = {
    "PyTorch and Python": ("torch", "python"),
    "Packages": ("packages", "other_packages"),
    "Variables": ("variables",),
    "Machine": (),
    "Triton and compilers": ("triton", "toolchain"),
    "Runtime, tools and processor": ("background",),
}
_SHOWN_ELSEWHERE = (
    "origin",
    "paste",
    "depth",
    "redacted",
    "smoke",
    "symptoms",
    "crashes",
    "unanswered",
    "unreadable",
    "loading",
    "integrity",
    "extensions",
)
_LONGEST_VALUE = 2000
_WIDEST_LABEL = 40


def fact_blocks(snapshot: Snapshot) -> Iterator[str]:
    sections = {"Smoke tests": _smoke_tests(snapshot)} | _labelled(snapshot) | {"Libraries": _libraries(snapshot)}
    yield from (details(title, fenced(lines)) for title, lines in sections.items() if lines)


def _labelled(snapshot: Snapshot) -> dict[str, list[str]]:
    view, packages = view_of(snapshot), known(snapshot.packages)
    facts = {label: entry.text for label, entry in view.entries.items()}
    facts |= {label: f"unknown: {reason}" for label, reason in view.unknown.items() if reason != NOT_PROBED.reason}
    rows: dict[str, dict[str, str]] = {title: {} for title in _TITLES}
    for label, text in facts.items():
        if (section := section_of(label)) not in _SHOWN_ELSEWHERE and not label.startswith("triton.mapping.answers"):
            title = next((title for title, sections in _TITLES.items() if section in sections), "Machine")
            is_titled = section in ("background", "packages", "other_packages", "variables")
            rows[title][label.removeprefix(f"{section}.") if is_titled else label] = text
    if packages and packages.omitted:
        rows["Packages"]["unrelated, and left out"] = str(packages.omitted)
    return {title: _aligned(each) for title, each in rows.items()}


def _libraries(snapshot: Snapshot) -> list[str]:
    loading = known(snapshot.loading)
    copies = loading.libraries if loading else ()
    return _aligned({each.name: f"{each.version or '?'}  {each.path} ({each.route})" for each in copies})


def _smoke_tests(snapshot: Snapshot) -> list[str]:
    lines = []
    for result in snapshot.smoke:
        lines.append(f"{result.outcome:<8}{': '.join(filter(None, (result.action, result.detail)))}")
        lines += (f"      | {line}" for line in clipped(result.output, _LONGEST_VALUE).splitlines())
    return lines


def _aligned(rows: dict[str, str]) -> list[str]:
    column = min(max(map(len, rows), default=0), _WIDEST_LABEL)
    return [f"{label:<{column}}  {clipped(text, _LONGEST_VALUE)}" for label, text in rows.items()]
