"""What the shell commands of a notebook install."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from envdoctor.source_files.ipython import CellCommand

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


class Word(NamedTuple):
    line: int
    text: str


def simple_commands(command: CellCommand) -> Iterator[list[Word]]:
    """Cut at `&&`, `;`, pipes and brackets, without quotes. shlex would lose the lines, and stop at a lone quote."""
    words: list[Word] = []
    line = command.line
    for piece in _PIECE.finditer(command.text + "\n\n"):
        if piece["word"]:
            words.append(Word(line, re.sub(r""""([^"]*)"|'([^']*)'""", r"\1\2", piece["word"])))
            if len(words) > 2 and words[-3].text.endswith("sh") and re.fullmatch(r"-l?c", words[-2].text):
                yield from simple_commands(CellCommand(*words[-1]))
        elif piece["end"] and words:
            yield words
            words = []
        line += piece[0].count("\n")


def installed(words: list[Word]) -> Iterator[Word]:
    """Whatever stands before the installer and its verb: variables, `sudo`, `python -m`, options."""
    texts = [word.text for word in words]
    installer = next((at for at, text in enumerate(texts) if _INSTALLER.fullmatch(text)), len(texts))
    verb = next((at for at in range(installer, len(texts)) if texts[at] in ("install", "add", "create")), len(texts))
    if texts[0] not in ("echo", "printf"):
        yield from (words[at] for at in range(verb + 1, len(words)) if texts[at - 1] not in _OPTIONS_WITH_A_VALUE)


def runs_inline_python(words: list[Word]) -> bool:
    """`python -c CODE`, or a here-document."""
    arguments = next((words[at + 1 :] for at, word in enumerate(words) if _PYTHON.fullmatch(word.text)), [])
    first = next((word.text for word in arguments if not re.fullmatch(r"-[uBIO]", word.text)), "")
    return first in ("-c", "-") or first.startswith("<<")


def commands_in(tree: ast.Module) -> Iterator[CellCommand]:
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
