"""A recommendation as text, as JSON, as a requirements file, and as part of a pyproject.toml or a Dockerfile."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence

from envdoctor.catalogue import released_packages
from envdoctor.model.fact import Json
from envdoctor.model.project import ProjectIndex, uv_sources
from envdoctor.model.recommendation import Recommendation
from envdoctor.model.report import SCHEMA_VERSION
from envdoctor.model.versions import public
from envdoctor.phrases import span
from envdoctor.render.lines import Line, Span, command_lines, printable, wrapped

_MOST_BUILDS_LISTED = 3


def recommendation_lines(result: Recommendation, width: int) -> Iterator[Line]:
    yield from wrapped([Span("for ", "dim")], _machine(result), width)
    yield []
    if result.collision:
        yield from wrapped([Span("nothing works: ", "bold red")], result.collision, width, hang=2)
    else:
        yield from wrapped([Span(f"{result.variant}: ", "bold green")], _versions(result), width, "bold")
        yield []
        yield from command_lines(result.commands)
    if result.notes:
        yield []
    for note in result.notes:
        yield from wrapped([Span("note: ", "bold")], note, width)
    if result.passed_over and not result.collision:
        yield from ([], [Span("passed over:", "bold")])
    for group in result.passed_over:
        yield from wrapped([Span("  ")], f"torch {_builds(group.builds)}: {group.reason}", width, hang=4)


def _versions(result: Recommendation) -> str:
    shown = [each for each in result.packages if not result.resolver or each.name in ("torch", *released_packages())]
    versions = ", ".join(f"{each.name} {each.version}" for each in shown)
    more = len(result.packages) - len(shown)
    return f"{versions}, and {more} more that {result.resolver} resolved" if more else versions


def _machine(result: Recommendation) -> str:
    labelled = {"Python": result.python, "glibc": result.glibc, "driver": result.driver}
    parts = [*dict.fromkeys(map(str, result.gpus)), result.platform]
    return ", ".join([*parts, *(f"{label} {value}" for label, value in labelled.items() if value)])


def _builds(builds: Sequence[str]) -> str:
    if len(builds) <= _MOST_BUILDS_LISTED:
        return ", ".join(builds)
    versions = span(public(builds[-1]), public(builds[0]))
    variants = sorted({build.partition("+")[2] for build in builds} - {""})
    return f"{versions} ({', '.join(variants)})" if variants else versions


def recommendation_document(result: Recommendation) -> dict[str, Json]:
    return {
        "schema_version": SCHEMA_VERSION,
        "status": "error" if result.collision else "ok",
        "machine": {
            "python": result.python,
            "platform": result.platform,
            "glibc": result.glibc,
            "driver": result.driver,
            "gpus": [{"name": gpu.name, "arch": gpu.arch} for gpu in result.gpus],
        },
        "variant": result.variant,
        "packages": {each.name: each.version for each in result.packages},
        "indexes": {each.name: each.index_url for each in result.packages if each.index_url},
        "commands": list(result.commands),
        "minimum_driver": result.minimum_driver,
        "notes": list(result.notes),
        "passed_over": [{"builds": list(group.builds), "reason": group.reason} for group in result.passed_over],
        "collision": result.collision,
    }


def requirements_file(result: Recommendation) -> str:
    indexes = result.indexes
    # Beside PyPI, only a tag such as `+cu126` tells an index's wheel from PyPI's wheel of the same version.
    untagged = [each.name for each in result.packages if each.index_url in indexes[:1] and "+" not in each.requirement]
    one_source = len({each.index_url for each in result.packages}) == 1
    lines = _heading(result)
    if indexes and not one_source:
        lines.append("# If uv finds no solution, add --index-strategy unsafe-best-match to its command.")
        if untagged and result.packages[0].index_url:
            lines.append(f"# pip may take PyPI's {', '.join(untagged)}: the commands of `recommend` rule that out.")
    if not indexes and result.variant != "cpu":
        lines.append("# An installed build of another variant (+cpu) satisfies these pins: uninstall it first.")
    lines += result.sources
    lines += [f"{'--index-url' if untagged and one_source else '--extra-index-url'} {index}" for index in indexes]
    return "\n".join([*lines, *(each.requirement for each in result.packages)]) + "\n"


def dockerfile_instruction(result: Recommendation) -> str:
    """The same as the requirements file, as one instruction."""
    lines = [line for line in requirements_file(result).splitlines() if not line.startswith("#")]
    words = (" ".join(map(_quoted, line.split(" ", 1))) if line.startswith("--") else _quoted(line) for line in lines)
    instruction = " \\\n    ".join(["RUN python -m pip install --no-cache-dir", *words])
    return "\n".join([*_heading(result), instruction]) + "\n"


def _quoted(word: str) -> str:
    """A `${VARIABLE}` is left for the shell to fill in."""
    pieces = re.split(r"(\$\{[A-Z0-9_]+\})", word)
    return "".join(f'"{piece}"' if at % 2 else shlex.quote(piece) for at, piece in enumerate(pieces) if piece)


def uv_fragment(result: Recommendation) -> str:
    torch_index = result.packages[0].index_url
    indexes = {url: ProjectIndex.at(url, result.variant if url == torch_index else None) for url in result.indexes}
    lines = [*_heading(result), "[project]"]
    lines += [f'requires-python = "=={result.python.rstrip("t")}.*"'] if result.python else []
    # Where there is an index, that decides the build.
    untagged = (public(each.requirement) if each.index_url else each.requirement for each in result.packages)
    lines += ["dependencies = [", *(f"    {json.dumps(requirement)}," for requirement in untagged), "]"]
    settings = list(_uv_settings(result.sources))
    if set(indexes) - {torch_index} or any(line.startswith("--extra-index-url") for line in result.sources):
        settings.append('index-strategy = "unsafe-best-match"')
    if settings:
        lines += ["", "[tool.uv]", *settings]
    lines += uv_sources({each.name: indexes[each.index_url] for each in result.packages if each.index_url})
    return "\n".join(lines) + "\n"


def _uv_settings(sources: Sequence[str]) -> Iterator[str]:
    """uv's settings bear the names of pip's options."""
    values: dict[str, list[str]] = {}
    for option, _, url in (line.removeprefix("--").partition(" ") for line in sources):
        values.setdefault(option, []).append(url)
    for option, urls in values.items():
        yield f"{option} = {json.dumps({'index-url': urls[-1], 'no-index': True}.get(option, urls))}"


def _heading(result: Recommendation) -> list[str]:
    return [f"# {printable(line)}" for line in (f"The {result.variant} build, for {_machine(result)}", *result.notes)]
