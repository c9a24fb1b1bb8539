"""A requirements file, read by pip's rules. Nothing is fetched, and what cannot be read is listed, not raised.

https://pip.pypa.io/en/stable/reference/requirements-file-format/
"""

import getopt
import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.lock import FileLine
from envdoctor.model.versions import canonical_name

PYPI = "https://pypi.org/simple"
LARGEST_FILE = 8 << 20
_MOST_FILES = 200
_LONGEST_LINE = 100_000
_USUAL_NAME = re.compile(r"(?:(?:requirements|constraints)[^/]*|requirements/[^/]*)\.(?:txt|in)$")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_FIRST_OPTION = re.compile(r"(?:^| )(?=-)")
_URL = re.compile(r"(?:https?|ftp|file|(?:git|hg|svn|bzr)\+\w+):", re.IGNORECASE)
_NAMED_URL = re.compile(r"[A-Za-z0-9][^@/\\]*@")
_PATH = re.compile(r"^\.|[/\\]|\.(?:whl|zip|tar|tgz|tbz|txz|tlz|tar\.(?:gz|bz2|xz|lz|lzma))$", re.IGNORECASE)
_EXTRAS = re.compile(r"\s?\[[^\[\]]+\]$")
_EGG = re.compile(r"[#&]egg=([\w.-]+)")
_PIPE = "standard input"
# Each of pip's options, so that abbreviations mean the same. Those with `=` take a value.
_FILE_OPTIONS = ("requirement=", "constraint=", "editable=", "hash=")
_SOURCE_OPTIONS = ("index-url=", "pypi-url=", "extra-index-url=", "find-links=", "no-index", "trusted-host=")
_RELEASE_OPTIONS = ("no-binary=", "only-binary=", "prefer-binary", "pre", "all-releases=", "only-final=")
_INSTALL_OPTIONS = ("config-settings=", "use-feature=", "require-hashes", "no-require-hashes")
_OLD_OPTIONS = ("global-option=", "install-option=")
_OPTIONS = [*_FILE_OPTIONS, *_SOURCE_OPTIONS, *_RELEASE_OPTIONS, *_INSTALL_OPTIONS, *_OLD_OPTIONS]
_SYNONYMS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
    "--pypi-url": "--index-url",
}


@frozen
class CondaBuild:
    channel: str
    # None where the solver chooses.
    backend: Literal["cpu", "cuda"] | None = None
    cuda: str | None = None
    # conda-forge's builds accept a later CUDA of their own major.
    may_be_older: bool = False


@frozen
class Entry:
    place: FileLine
    # Canonical. None for a folder or an archive, whose name only a build would tell.
    name: str | None
    # A wheel's file name gives `==` and its version.
    specifier: str = ""
    marker: Marker | None = None
    # The URL or path that it is installed from, in place of an index. It may hold a password.
    location: str | None = None
    hashes: tuple[str, ...] = ()
    editable: bool = False
    # It limits a version, and installs nothing.
    constraint: bool = False
    extras: tuple[str, ...] = ()
    # Other formats can say more: the one index that it comes from, which may hold a password,
    index: str | None = None
    # the names of all its wheels, where it has no source archive,
    wheels: tuple[str, ...] = ()
    # and that it is conda's.
    conda: CondaBuild | None = None

    @property
    def wheel(self) -> str | None:
        """The name of the wheel file that it is installed from."""
        return wheel_name(self.location or "")


@frozen
class Source:
    """A place where pip looks for packages."""

    place: FileLine
    option: Literal["--index-url", "--extra-index-url", "--find-links", "--no-index"]
    # It may hold a password.
    url: str = ""


@frozen
class UnreadLine:
    place: FileLine
    # It never quotes the line, which may hold a secret.
    reason: str


@frozen
class Include:
    place: FileLine
    path: str
    constraint: bool


Item = Entry | Source | UnreadLine | Include


def refuse_unread(problems: Sequence[UnreadLine]) -> None:
    if problems:
        raise UsageError(f"{problems[0].place}: {problems[0].reason}")


def has_usual_name(path: str) -> bool:
    return _USUAL_NAME.search(path.replace(os.sep, "/").lower()) is not None


class Requirements:
    """What a file holds, with all that it includes."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.entries: list[Entry] = []
        # Those in force at the end. With no `--index-url` or `--no-index` among them, PyPI is one more.
        self.sources: list[Source] = []
        self.problems: list[UnreadLine] = []
        self._variables = variables
        self._files = 0

    def read(self, data: bytes, path: str, ancestors: tuple[str, ...] = (), constraint: bool = False) -> None:
        text = data.decode(json.detect_encoding(data), "replace")
        self.take(parse_requirements(text, path, self._variables), ancestors, constraint)

    def take(self, items: Iterable[Item], ancestors: tuple[str, ...] = (), constraint: bool = False) -> None:
        for item in items:
            if isinstance(item, Entry):
                self.entries.append(replace(item, constraint=constraint))
            elif isinstance(item, Source):
                self._add_source(item)
            elif isinstance(item, UnreadLine):
                self.problems.append(item)
            else:
                self._follow(item, (*ancestors, os.path.realpath(item.place.file)))

    def _add_source(self, source: Source) -> None:
        if source.option != "--find-links" and any(each.option == "--no-index" for each in self.sources):
            return
        # pip forgets the indexes above it, the extra ones too.
        if source.option in ("--index-url", "--no-index"):
            self.sources = [each for each in self.sources if each.option == "--find-links"]
        self.sources.append(source)

    def _follow(self, include: Include, ancestors: tuple[str, ...]) -> None:
        path = os.path.join(os.path.dirname(include.place.file), re.sub("^file://", "", include.path))
        try:
            if include.place.file == _PIPE:
                raise ValueError("name the file itself, in place of a pipe")
            if _URL.match(include.path) and not include.path.startswith("file://"):
                raise ValueError("it is a URL, and nothing is fetched")
            if os.path.realpath(path) in ancestors:
                raise ValueError("it includes itself")
            data = self._contents(path)
        except (OSError, ValueError) as error:
            why = f"{os.path.basename(path)}: {error.strerror}" if isinstance(error, OSError) else error
            self.problems.append(UnreadLine(include.place, f"the file that it includes cannot be read: {why}"))
        else:
            self.read(data, os.path.normpath(path), ancestors, include.constraint)

    def _contents(self, path: str) -> bytes:
        self._files += 1
        if self._files > _MOST_FILES:
            raise ValueError(f"more than {_MOST_FILES} files are included")
        if os.path.getsize(path) > LARGEST_FILE:
            raise ValueError(f"it is larger than {LARGEST_FILE >> 20} MB")
        if not os.path.isfile(path):
            raise ValueError("it is not a regular file")
        with open(path, "rb") as file:
            return file.read()


def read_requirements(data: bytes, path: str | None, variables: Mapping[str, str]) -> Requirements:
    """`data` is what the file holds. Without a `path`, as from a pipe, its includes cannot be found."""
    found = Requirements(variables)
    found.read(data, path or _PIPE)
    return found


def parse_requirements(text: str, file: str, variables: Mapping[str, str]) -> Iterator[Item]:
    """What one text holds, in order. Includes are not followed."""
    for number, written in _logical_lines(text):
        line = _VARIABLE.sub(lambda found: variables.get(found[1]) or found[0], written)
        place = FileLine(file, number)
        try:
            yield from _parse_line(line, place)
        except getopt.GetoptError:
            yield UnreadLine(place, "pip has no such option, or its value is missing")
        # packaging's errors are all ValueErrors.
        except (ValueError, RecursionError):
            unset = _VARIABLE.search(line)
            yield UnreadLine(place, f"{unset[1]} is not set" if unset else "pip would not take it for a requirement")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """With continuations joined and comments removed. A comment on a line of its own is never continued."""
    pieces: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        is_comment = line.lstrip().startswith("#")
        # In Shift-JIS and GBK, a backslash after a byte that is not UTF-8 is the second half of a character.
        if line.endswith("\\") and not line.endswith("\ufffd\\") and not is_comment:
            pieces.append(line.strip("\\"))
            continue
        whole = "".join(pieces) + ("" if is_comment else line)
        if content := _COMMENT.sub("", whole).strip():
            yield number - len(pieces), content
        pieces.clear()


def _parse_line(line: str, place: FileLine) -> Iterator[Item]:
    if len(line) > _LONGEST_LINE:
        raise InvalidRequirement("too long")
    requirement, *rest = _FIRST_OPTION.split(line, maxsplit=1)
    options = _options("".join(rest))
    if requirement:
        yield replace(parse_entry(requirement, place), hashes=tuple(options["--hash"]))
    elif editable := options["--editable"]:
        yield replace(parse_entry(editable[0], place, is_editable=True), editable=True)
    elif included := options["--requirement"] or options["--constraint"]:
        yield Include(place, included[0], constraint=not options["--requirement"])
    else:
        yield from (Source(place, "--no-index") for _ in options["--no-index"])
        yield from (Source(place, "--index-url", url) for url in options["--index-url"][-1:])
        yield from (Source(place, "--extra-index-url", url) for url in options["--extra-index-url"])
        yield from (Source(place, "--find-links", url) for url in options["--find-links"][:1])


def _options(text: str) -> defaultdict[str, list[str]]:
    # shlex is slow, and a lock file has thousands of hashes.
    words = shlex.split(text) if re.search(r"""["'\\]""", text) else text.split()
    values = defaultdict(list)
    for option, value in getopt.gnu_getopt(words, "r:c:e:f:i:C:", _OPTIONS)[0]:
        values[_SYNONYMS.get(option, option)].append(value)
    return values


def parse_entry(text: str, place: FileLine, *, is_editable: bool = False) -> Entry:
    """Raises ValueError for what pip would refuse. Whether a path exists is not asked: it may only exist in a build."""
    is_url = _URL.match(text) is not None
    # A URL may have a semicolon of its own.
    text, _, condition = text.partition("; " if is_url else ";")
    text = text.strip()
    marker = Marker(condition.strip()) if condition.strip() else None
    location = text if is_url else _EXTRAS.sub("", text)
    if is_url or (not _NAMED_URL.match(text) and (is_editable or _is_path(location))):
        egg = _EGG.search(location) if is_url else None
        entry = Entry(place, canonical_name(egg[1]) if egg else None, marker=marker, location=location)
    else:
        parsed = Requirement(text)
        entry = Entry(place, canonical_name(parsed.name), str(parsed.specifier), marker, parsed.url)
        entry = replace(entry, extras=tuple(sorted(parsed.extras)))
    if entry.wheel:
        name, version, _, _ = parse_wheel_filename(entry.wheel)
        if entry.name not in (None, name):
            raise InvalidRequirement(f"the wheel is not of {entry.name}")
        entry = replace(entry, name=name, specifier=f"=={version}")
    return entry


def _is_path(text: str) -> bool:
    """pip asks the disk. Without it, a comparison or a space before the first slash speaks against a path."""
    return _PATH.search(text) is not None and not re.search(r"[<>=!~]=|[<>]|^[^/\\]*\s", text)


def wheel_name(location: str) -> str | None:
    name = unquote(re.split(r"[/\\]", re.split("[#?]", location)[0])[-1])
    return name if name.endswith(".whl") else None
