"""Where a text has paths and URLs, and which parts of a path are public."""

import re
from collections.abc import Iterator

from envdoctor.model.stack import STANDARD_MODULES
from envdoctor.redaction.hosts import is_public_site
from envdoctor.redaction.vocabulary import is_public_name, is_public_package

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
_SOURCE_TREES = {("torch", "csrc"), ("aten", "src"), ("pytorch", "c10"), ("..", "c10"), ("include", "c++")}


def components(path: str) -> Iterator[tuple[re.Match[str], bool]]:
    """Each with whether it is public: by its name, or because it lies inside a public package."""
    parent, inside = "", False
    for component in _COMPONENT.finditer(path):
        name = component[0]
        begins_a_path = path[component.start() - 1] in ":;"
        inside = (inside and not begins_a_path) or _is_public_tree(parent, name)
        inside = inside and _PLAIN_NAME.fullmatch(name) is not None
        is_public = is_public_name(name) or is_public_site(name) or _TEMPORARY.fullmatch(name) is not None
        yield component, inside or (is_public and not is_home(component))
        parent = name


def _is_public_tree(parent: str, name: str) -> bool:
    if parent in ("site-packages", "dist-packages"):
        return is_public_package(name) or name == "nvidia"
    if re.fullmatch(r"python\d\.\d+t?|Lib", parent):
        return name.removesuffix(".py") in STANDARD_MODULES
    return (parent, name) in _SOURCE_TREES


def is_home(component: re.Match[str]) -> bool:
    before = component.string[max(0, component.start() - 9) : component.start()]
    return re.search(r"(?i)[/\\](?:home|users)[/\\]+$", before) is not None


def stem(name: str) -> str:
    """Without the suffix that says what kind of file it is."""
    return _SUFFIX.sub("", name, count=1)
