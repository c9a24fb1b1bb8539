"""Where a text has paths and URLs, and which parts of a path are public."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from envdoctor.model.python import STANDARD_MODULES
from envdoctor.redaction.hosts import is_public_site
from envdoctor.redaction.packages import PublicPackages
from envdoctor.redaction.vocabulary import is_public_name

_WORD = r"""[^\s"'`,:;=()\[\]{}|]"""
_URL = r"""(?P<scheme>\b[A-Za-z][A-Za-z\d+]{1,12}://)(?:[^\s/"']*@)?
    (?P<host>\[[^\s/\]]{0,60}\]|[^\s/"'`:?\#),]*)(?P<port>(?::\d+)?)(?P<path>[^\s"'`)]*)"""
_QUOTED_PATH = r"""(?<=["'`])(?:[A-Za-z]:|~|\.{1,2})?[/\\][^"'`\n:]*(?=["'`])"""
# It runs on over blanks if a separator follows within a few words, as in `/home/Jo Doe/x`.
_PATH = rf"(?<!{_WORD})(?:{_WORD}*[/\\](?:[^\s/\\.,:;]+(?:[ ][^\s/\\,:;]+){{1,3}}[/\\])?)+{_WORD}*"
_FILE_CHARACTER = r"""[^\s"'`,:;=()\[\]{}|@]"""
_FILE = rf"(?<!{_FILE_CHARACTER}){_FILE_CHARACTER}+\.(?:so|py|pyd|pth|dll|dylib)(?:\.\d+)*\b"
LOCATION = re.compile(f"{_URL}|{_QUOTED_PATH}|{_PATH}|{_FILE}", re.VERBOSE)
HOME = re.compile(r"(?:^|[/\\])(?:home|users)[/\\]+([^/\\:;]+)(?=[/\\]|$)", re.IGNORECASE)

_COMPONENT = re.compile(r"[^/\\:;]+")
_SUFFIX = re.compile(r"\.(?:so(?:\.\d{1,4}){0,4}|py|pyd|pth|dll|dylib|dist-info|egg-info|cc?|cpp|cuh?|h|json)$")
_PLAIN_NAME = re.compile(r"(?!\.\.)[\w.+-]+", re.ASCII)
# As `tempfile` names them.
_TEMPORARY = re.compile(r"tmp(?=\w{0,6}\d[a-z_])[a-z\d_]{8}(?:\.ptx|\.[co]){0,2}")
# A distribution's metadata, and the libraries that its wheel bundles.
_BELONGING = re.compile(r"([\w.]+)(?:-\d[\w.+-]*\.(?:dist|egg)-info|\.libs)")
_SOURCE_TREES = {("torch", "csrc"), ("aten", "src"), ("pytorch", "c10"), ("..", "c10"), ("include", "c++")}


class Component(NamedTuple):
    found: re.Match[str]
    is_public: bool
    # It is a public package's own folder or file, or lies beneath one.
    is_in_a_package: bool


def components(path: str, public: PublicPackages) -> Iterator[Component]:
    parent, inside = "site-packages" if path in public.files else "", False
    for component in _COMPONENT.finditer(path):
        name = component[0]
        begins_a_path = path[component.start() - 1] in ":;"
        inside = (inside and not begins_a_path) or _is_public_tree(parent, component, public)
        inside = inside and _PLAIN_NAME.fullmatch(name) is not None
        is_public = is_public_name(name) or is_public_site(name) or _TEMPORARY.fullmatch(name) is not None
        is_public = is_public or name in public.libraries
        yield Component(component, inside or (is_public and not is_home(component)), inside)
        parent = name


def is_public_file(path: str, public: PublicPackages) -> bool:
    """By where it lies. `/app/main.py` has a public name, and is someone's own all the same."""
    return path.startswith("<frozen ") or any(each.is_in_a_package for each in list(components(path, public))[-1:])


def _is_public_tree(parent: str, component: re.Match[str], public: PublicPackages) -> bool:
    name = component[0]
    if parent in ("site-packages", "dist-packages"):
        if belonging := _BELONGING.fullmatch(name):
            return public.has_distribution(belonging[1])
        module = re.sub(r"[/\\]", ".", component.string[component.start() : component.end() + 200])
        return public.has_module(module)
    if re.fullmatch(r"python\d\.\d+t?|Lib", parent):
        return name.removesuffix(".py") in STANDARD_MODULES
    return (parent, name) in _SOURCE_TREES


def is_home(component: re.Match[str]) -> bool:
    before = component.string[max(0, component.start() - 9) : component.start()]
    return re.search(r"(?i)[/\\](?:home|users)[/\\]+$", before) is not None


def stem(name: str) -> str:
    """Without the suffix that says what kind of file it is."""
    return _SUFFIX.sub("", name, count=1)
