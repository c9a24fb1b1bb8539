"""The facts of a report, folded away in sections."""

import re
import textwrap
from collections.abc import Iterator

from envdoctor.comparison.view import section_of, view_of
from envdoctor.model.fact import NOT_PROBED, known
from envdoctor.model.loading import LibraryCopy
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import clipped
from envdoctor.render.markdown_text import details, fenced
from envdoctor.render.truncation import MOST_TRACEBACKS

# Whatever is not named here goes with the machine.
_TITLES = {
    "PyTorch and Python": ("torch", "python"),
    "Packages": ("packages",),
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
    "gpu_code",
    "imports",
    "abridged",
    "other_packages",
)
# What follows from another fact, or only a check wants. The snapshot has it.
_LEFT_TO_THE_SNAPSHOT = re.compile(
    r"""
      python\.(?!version|executable|kind|base_prefix|has_headers|conda_channel|free_threaded).*
    | torch\.(pythons|compile_below) | system\.(family|is_root|musl|shell) | resources\.\w+_(free|available)
    | triton\.(mapping.*|folder|routes.*\.(others.*|program|variable|generates))
    | toolchain\.(other_toolkits.*(?<!version)(?<!home)|\w+_compiler\.path)
    | toolchain\.((.*\.)?(oldest|newest)_compilers.*|cxx_standard)
    | background\.lscpu[ ](?!Model[ ]name|CPU\(s\)|Socket|NUMA[ ]node\(s\)|Hypervisor).*
    """,
    re.VERBOSE,
)
_NOTHING_TO_TELL = re.compile(r".*\.(timed_out|hung|wsl|lacks_\w+|free_threaded|nvswitches) (no|0)")
_INSTALLED_IN = re.compile(r".*[/\\](?=(?:site|dist)-packages[/\\])")
_WIDTH = 100
_LONGEST_VALUE = 2000
_WIDEST_LABEL = 40


def fact_blocks(snapshot: Snapshot) -> Iterator[str]:
    sections = {"Failed imports": _failed_imports(snapshot), "Smoke tests": _smoke_tests(snapshot)}
    sections |= _labelled(snapshot) | {"Libraries": _libraries(snapshot)}
    yield from (details(title, fenced(lines)) for title, lines in sections.items() if lines)


def _labelled(snapshot: Snapshot) -> dict[str, list[str]]:
    view, packages = view_of(snapshot), known(snapshot.packages)
    facts = {label: entry.text for label, entry in view.entries.items()}
    facts |= {label: f"unknown: {reason}" for label, reason in view.unknown.items() if reason != NOT_PROBED.reason}
    rows: dict[str, dict[str, str]] = {title: {} for title in _TITLES}
    for label, text in facts.items():
        if (section := section_of(label)) not in _SHOWN_ELSEWHERE and _is_worth_a_line(label, text):
            title = next((title for title, sections in _TITLES.items() if section in sections), "Machine")
            is_titled = section in ("background", "packages", "variables")
            rows[title][label.removeprefix(f"{section}.") if is_titled else label] = text
    sections = {title: _aligned(each) for title, each in rows.items()}
    others = [
        f"{label.partition('.')[2]}=={text}" for label, text in facts.items() if label.startswith("other_packages.")
    ]
    others += [f"and {packages.omitted} that are not named"] if packages and packages.omitted else []
    run = textwrap.wrap(" ".join(others), _WIDTH, break_long_words=False, break_on_hyphens=False)
    sections["Packages"] += ["", *run] if run and sections["Packages"] else run
    return sections


def _is_worth_a_line(label: str, text: str) -> bool:
    return not (_LEFT_TO_THE_SNAPSHOT.fullmatch(label) or _NOTHING_TO_TELL.fullmatch(f"{label} {text}"))


def _libraries(snapshot: Snapshot) -> list[str]:
    loading = known(snapshot.loading)
    copies = loading.libraries if loading else ()
    return _aligned({each.name: _library(each) for each in copies})


def _failed_imports(snapshot: Snapshot) -> list[str]:
    lines = []
    for failure in snapshot.known_imports.failures[:MOST_TRACEBACKS]:
        lines.append(f"failed  {failure.statement}")
        lines += (f"      | {line}" for line in clipped(failure.output, _LONGEST_VALUE).splitlines())
    return lines


def _smoke_tests(snapshot: Snapshot) -> list[str]:
    lines = []
    for result in snapshot.smoke:
        lines.append(f"{result.outcome:<8}{': '.join(filter(None, (result.action, result.detail)))}")
        lines += (f"      | {line}" for line in clipped(result.output, _LONGEST_VALUE).splitlines())
    return lines


def _aligned(rows: dict[str, str]) -> list[str]:
    column = min(max(map(len, rows), default=0), _WIDEST_LABEL)
    return [f"{label:<{column}}  {clipped(text, _LONGEST_VALUE)}" for label, text in rows.items()]


def _library(copy: LibraryCopy) -> str:
    line = f"{copy.version or '?':<11} {_INSTALLED_IN.sub('', copy.path)}"
    return f"{line} ({copy.route})" if copy.route else line
