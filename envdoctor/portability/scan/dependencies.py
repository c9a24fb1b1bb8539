"""Requirements files, conda environments, pyproject.toml, and what a notebook installs."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.errors import UsageError
from envdoctor.locks.documents import parse_yaml
from envdoctor.model.versions import canonical_name
from envdoctor.portability.scan.rules import BackendProfile, table
from envdoctor.portability.scan.ties import NEVER, UNGUARDED, Guard, Site, Tie
from envdoctor.requirements import Entry, Include, Item, Source, UnreadLine, parse_requirements
from envdoctor.source_files.notebooks import Cell, CellCommand
from envdoctor.source_files.text import Unparsed, refuse_dense
from envdoctor.toml import parse_toml

Found = Tie | Unparsed | Include

_MOST_ENTRIES = 100_000
# What pip refuses, and still names a package: conda's `channel::name=1.0=build`, or a version left to a variable.
_LOOSE_NAME = re.compile(r"\s*(?:[^\s:]+:\w*:)?([A-Za-z0-9][\w.-]*)\s*(?:$|[=<>!~\[*(]|\s\d)")
_REPOSITORY = re.compile(r"git\+\w+://[^/]*/(?:[^/@#]+/)*([\w-]+)")
_CUDA_BUILD = re.compile(r"(?:\+|%2B|/whl/(?:nightly/|test/)?)cu\d{2,3}")
_DEPENDENCIES = re.compile(r"""(?m)(?:^|[{,]) {0,80}["']?dependencies["']? *:""")
_TOML_STRING_OR_KEY = re.compile(r""""(?:\\.|[^"\\])*"?|'[^']*'?|^\s*[\w.-]+""")
_PIECE = re.compile(
    r"""\#.* | \\\n | \d?>&\d | (?P<end>[;&|`\n)]|\$?\()
    | (?P<word> (?: "[^"\n]*" | '[^'\n]*' | \{[^{}\n]*\} | \\. | [^\s;&|()`\\] )+ )""",
    re.VERBOSE,
)
_INSTALLER = re.compile(
    r"(?i)(?:.*[/\\]|-m|\$?\{?)(?:pip[\d.]*|pipenv|uv|poetry|pdm|pixi|conda|mamba|micromamba)(?:\.exe|\})?"
)
_PYTHON = re.compile(r"(?:.*/)?i?python[\d.]*|\{sys\.executable\}")
# Their values are no requirements. Those of the options for an index are, since an index may be CUDA's.
_OPTIONS_WITH_A_VALUE = {
    *("-r", "--requirement", "-c", "--constraint", "--channel", "-t", "--target", "-n", "--name", "-p", "--prefix"),
    *("--root", "--src", "--python", "--no-binary", "--only-binary", "--cache-dir", "--file", "--group", "-C", ">"),
}
_RUNS_A_COMMAND = re.compile(r"system|run|call|check_call|check_output|Popen|getoutput|run_line_magic|main")


def requirement_ties(text: str, site: Site, backend: BackendProfile) -> Iterator[Tie]:
    """Of one requirement, as pip or conda writes it."""
    return (found for found in _read_one(text, site, backend) if isinstance(found, Tie))


def read_listed(path: str, source: str, backend: BackendProfile) -> Iterator[Found]:
    _refuse_too_many(source)
    lines = source.splitlines()
    for item in parse_requirements(source, path, {}):
        yield from _judged(item, lines[item.place.line - 1], Site(path, 0, item.place.line, 1), backend)


def read_environment(path: str, source: str, backend: BackendProfile) -> Iterator[Found]:
    """Other YAML has such a name too, so only a file with `dependencies` is taken for conda's."""
    if not _DEPENDENCIES.search(source):
        return
    _refuse_too_many(source)
    try:
        for dependency in parse_yaml(path, source).get("dependencies").elements():
            for scalar in dependency.get("pip").elements() if dependency.is_mapping else [dependency]:
                # The text of a block begins below its `>` or `|`.
                line = scalar.place.line + (scalar.node.style in (">", "|"))
                yield from _read_one(scalar.text(), Site(path, 0, line, 1), backend)
    except UsageError as error:
        raise ValueError(str(error).replace(f"{path}:", "line ", 1)) from error


def _refuse_too_many(source: str) -> None:
    refuse_dense(source, "\n,", _MOST_ENTRIES, "lines or entries")


def read_project(path: str, source: str, backend: BackendProfile) -> Iterator[Found]:
    """Extras are the user's choice, so only what every install brings is read."""
    _refuse_too_many(source)
    document = parse_toml(source)
    required = [each for each in _at(document, "project", "dependencies") if isinstance(each, str)]
    for keys in (("dependencies",), ("group", "main", "dependencies")):
        poetry = _at(document, "tool", "poetry", *keys)
        required += [name for name in poetry if not _at(poetry, name, "optional")] if isinstance(poetry, dict) else []
    sites: dict[str, Site] = {}
    for number, line in enumerate(source.split("\n"), 1):
        for found in () if line.lstrip().startswith("#") else _TOML_STRING_OR_KEY.finditer(line):
            sites.setdefault(_letters(found[0]), Site(path, 0, number, found.start() + 1))
    for text in required:
        yield from _read_one(text, sites.get(_letters(text), Site(path, 0, 1, 1)), backend)
    for name in _at(document, "tool", "setuptools", "dynamic", "dependencies", "file"):
        yield from _read_one(f"-r '{name}'", Site(path, 0, 1, 1), backend)


def _letters(text: str) -> str:
    """A parser of TOML tells no places, so a string is found again by what its quoting cannot change."""
    return re.sub(r"""[\\"'\s]""", "", text)


def _at(value: object, *keys: str) -> list[object] | dict[str, object]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, list | dict):
        return value
    return [value] if value else []


def _read_one(text: str, site: Site, backend: BackendProfile) -> Iterator[Found]:
    for item in parse_requirements(text, site.path, {}):
        yield from _judged(replace(item, place=replace(item.place, line=site.line)), text, site, backend)


def _judged(item: Item, written: str, site: Site, backend: BackendProfile) -> Iterator[Found]:
    if isinstance(item, Include):
        yield item
    elif isinstance(item, Source):
        yield from _ties(None, item.url, site, UNGUARDED)
    elif isinstance(item, Entry) and (item.name or "::" not in written):
        repository = _REPOSITORY.match(item.location or "")
        name = item.name or (repository[1] if repository else None)
        yield from _ties(name, item.location or f"{name}{item.specifier}", site, _guard_of(item, backend))
    elif loose := _LOOSE_NAME.match(written):
        yield from _ties(loose[1], written, site, UNGUARDED)
    else:
        yield Unparsed(
            site.path, item.reason if isinstance(item, UnreadLine) else "no requirement", site.cell, site.line
        )


def _ties(name: str | None, written: str, site: Site, guard: Guard) -> Iterator[Tie]:
    if name and (rule := table().for_distribution(canonical_name(name))):
        yield Tie(rule, canonical_name(name), site, site, guard)
    elif _CUDA_BUILD.search(written):
        # An address may hold a password.
        yield Tie("wheel", re.sub(r"://[^/\s]*@", "://", written[:1000])[:100], site, site, guard)


def _guard_of(entry: Entry, backend: BackendProfile) -> Guard:
    """Only a marker that is about the operating system alone is judged."""
    found = re.fullmatch(r'(?:sys_platform|platform_system) ([=!])= "(\w+)"', str(entry.marker))
    return NEVER if found and (found[2].lower() == backend.system.lower()) != (found[1] == "=") else UNGUARDED


def read_commands(path: str, cell: Cell, backend: BackendProfile) -> Iterator[Found]:
    """What the shell commands of a notebook's cell install."""
    in_python = _commands_in(cell.tree) if cell.tree and "install" in cell.source else ()
    for command in (*cell.commands, *in_python):
        for lines, words in _simple_commands(*command):
            if _runs_inline_python(words):
                yield Unparsed(path, "Python inside a shell command is not read", cell.number, lines[0])
            for at in _installed(words):
                if words[at].startswith(("$", "{")):
                    yield Unparsed(path, "what it installs is named by a variable", cell.number, lines[at])
                yield from requirement_ties(words[at], Site(path, cell.number, lines[at], 1), backend)


def _simple_commands(line: int, text: str) -> Iterator[tuple[list[int], list[str]]]:
    """The words of each, without quotes, and their lines. shlex would lose the lines, and stop at a lone quote."""
    lines, words = [], []
    for piece in _PIECE.finditer(text + "\n\n"):
        if piece["word"]:
            lines.append(line)
            words.append(re.sub(r""""([^"]*)"|'([^']*)'""", r"\1\2", piece["word"]))
            if len(words) > 2 and words[-3].endswith("sh") and re.fullmatch(r"-l?c", words[-2]):
                yield from _simple_commands(line, words[-1])
        elif piece["end"] and words:
            yield lines, words
            lines, words = [], []
        line += piece[0].count("\n")


def _installed(words: list[str]) -> Iterator[int]:
    """Positions. Anything may stand before the installer and its verb: variables, `sudo`, `python -m`, options."""
    installer = next((at for at, word in enumerate(words) if _INSTALLER.fullmatch(word)), len(words))
    verb = next((at for at in range(installer, len(words)) if words[at] in ("install", "add", "create")), len(words))
    if words[0] not in ("echo", "printf"):
        yield from (at for at in range(verb + 1, len(words)) if words[at - 1] not in _OPTIONS_WITH_A_VALUE)


def _runs_inline_python(words: list[str]) -> bool:
    """`python -c CODE`, or a here-document."""
    arguments = next((words[at + 1 :] for at, word in enumerate(words) if _PYTHON.fullmatch(word)), [])
    first = next((word for word in arguments if not re.fullmatch(r"-[uBIO]", word)), "")
    return first in ("-c", "-") or first.startswith("<<")


def _commands_in(tree: ast.Module) -> Iterator[CellCommand]:
    """`os.system("pip install x")`, `subprocess.run([sys.executable, "-m", "pip", "install", "x"])`"""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and node.args:
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            if _RUNS_A_COMMAND.fullmatch(name):
                text = " ".join(map(_as_shell, node.args))
                yield CellCommand(node.lineno, f"pip {text}" if name == "main" else text)


def _as_shell(node: ast.expr) -> str:
    if isinstance(node, ast.List | ast.Tuple):
        return " ".join(f"'{_as_shell(each)}'" for each in node.elts)
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_as_shell, node.values))
    return str(node.value) if isinstance(node, ast.Constant) else "{}"
