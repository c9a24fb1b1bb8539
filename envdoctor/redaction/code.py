"""What error text shows of someone's code: the modules and names that it imports, and the frames of a traceback."""

import builtins
import re
from collections.abc import Callable, Iterator

from envdoctor.model.imports import Imports
from envdoctor.redaction.packages import PublicPackages

_MODULE = r"(?P<module>\w[\w.]{0,300})"
_IMPORTS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"[Nn]o module named '{_MODULE}'",
        rf"name '(?P<names>\w{{1,200}})' from (?:partially initialized module )?'{_MODULE}'",
        rf"module '{_MODULE}'(?: from '[^'\n]{{1,400}}')? has no attribute '(?P<names>\w{{1,200}})'",
        rf"(?:^[ \t]{{0,80}}|`)from {_MODULE} import (?P<names>[\w ,()]{{1,500}})",
        rf"(?:^[ \t]{{1,80}}|`|\A)import {_MODULE}",
    )
]
_DOTTED_OR_INSTALLED = re.compile(
    r"(?<=site-packages[/\\]|dist-packages[/\\])\w[\w.+/\\-]*|(?<![\w./\\@-])\w+(?:\.\w+)+"
)
# A frame's head, even one whose start was cut off, or a warning's.
_FRAME = re.compile(
    r"""
      (?:[^"]{0,200}File[ ]")? (?P<path>[^"]*) ",[ ]line[ ]\d+ (?:,?[ ]in[ ](?P<function>\S+))? \s*
    | (?P<warner>\S.{0,400}?) :\d+:[ ]\w*Warning:[ ] .*
    """,
    re.VERBOSE,
)
_AFTER_SOURCE = re.compile(r' *File "|[\w.]*(?:Error|Exception)\b')
_SOURCE_INDENT = 4
# The exception's class, a name in quotes, and a function.
_QUOTED_CODE = re.compile(r"\A[\w.]+:|'[\w.]+'|(?<![\w.])[\w.]+\(\)")
_PYTHONS_OWN = frozenset({*dir(builtins), "NoneType"})


def private_imports(text: str, public: PublicPackages) -> Iterator[tuple[str, str]]:
    """Each part of a private module's name, and each name that is taken from it, with its placeholder's label."""
    for found in (found for pattern in _IMPORTS for found in pattern.finditer(text)):
        if not public.has_module(found["module"]):
            yield from _labelled(found["module"], found.groupdict().get("names") or "")


def private_names_in(imports: Imports, public: PublicPackages) -> Iterator[tuple[str, str]]:
    """An error about private code quotes that code's names, in whatever wording."""
    for failure in imports.failures:
        blame = failure.blame
        owner = blame.provider or blame.asker
        is_public = public.has_module(blame.module) if blame.module else bool(owner and public.has_distribution(owner))
        if not is_public and blame.fault != "library":
            yield from _labelled(blame.module, " ".join((blame.name, *_quoted(blame.error, public))))
        if blame.asker and not public.has_distribution(blame.asker):
            yield from (("name", extra) for extra in re.findall(r"`([\w.-]+)`", failure.doubt))
    for each in imports.left_out:
        if not (public.has_distribution(each.name) or public.has_module(each.name)):
            yield from (("name", name) for name in _quoted(each.reason.partition("` gave ")[2], public))


def _quoted(error: str, public: PublicPackages) -> list[str]:
    names = re.findall(r"\w+", " ".join(_QUOTED_CODE.findall(error)))
    return [name for name in names if name not in _PYTHONS_OWN and not public.is_here(name)]


def _labelled(module: str, names: str) -> Iterator[tuple[str, str]]:
    top, _, inner = module.partition(".")
    yield "package", top
    yield from (("name", name) for name in re.findall(r"\w+", f"{inner} {names}"))


def public_code(text: str, public: PublicPackages) -> Iterator[tuple[int, int]]:
    """Where a text names a public package's module, something in that, or one of its files."""
    for found in _DOTTED_OR_INSTALLED.finditer(text):
        if public.is_here(re.sub(r"[/\\]", ".", found[0])):
            yield found.span()
    for found in (found for pattern in _IMPORTS for found in pattern.finditer(text)):
        if public.is_here(found["module"]):
            yield from (found.span(group) for group in found.groupdict())


def without_private_source(text: str, is_public_file: Callable[[str], bool], hide: Callable[[str], str]) -> str:
    """A frame outside public packages keeps its place in the traceback, and loses its function's name and its code."""
    kept: list[str] = []
    # Indented lines without a head. They are source if the traceback goes on after them: a cut took their frame.
    headless: list[str] = []
    depth, is_shown = None, True
    for line in text.split("\n"):
        indent = len(line) - len(line.lstrip())
        frame = _FRAME.fullmatch(line)
        if not frame and depth is not None and indent > depth:
            if is_shown:
                kept.append(line)
            continue
        if not frame and indent >= _SOURCE_INDENT:
            headless.append(line)
            continue
        kept += [] if _AFTER_SOURCE.match(line) else headless
        headless, depth = [], indent if frame else None
        is_shown = not frame or is_public_file(frame["path"] or frame["warner"] or "")
        if frame and not is_shown and frame["function"] and not frame["function"].startswith("<"):
            line = line[: frame.start("function")] + hide(frame["function"])
        kept.append(line)
    return "\n".join(kept + headless)
