"""Tracebacks as data, as CPython, IPython, Jupyter, rich and pytest print them, whole or trimmed by hand."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from envdoctor.model.imports import Frame, Raised

OwnerOfPath = Callable[[str], str | None]
# Stands for the start of a path that was cut off.
CUT = "..."
_LONGEST_LINE, _LONGEST_MESSAGE, _LONGEST_CODE = 4000, 1200, 300
_MOST_FRAMES, _MOST_MESSAGE_LINES, _MOST_CHAINED = 200, 8, 12
# More lines than this after a frame are no longer its code.
_MOST_CODE_LINES = 60
_FILE = r"(?P<path>(?:[A-Za-z]:\\[^:\n]{0,400}?|[^\s:\"]{1,400}?)\.pyx?)"
_FUNCTION = r"(?P<function><[\w :]{1,40}>|[\w.]{1,120})"
_FRAMES = tuple(
    map(
        re.compile,
        (
            r'(?:File ?"(?P<path>[^"]{1,500})|(?P<cut>[^\s"]{1,400}\.py))", line (?P<line>\d{1,7})'
            r"(?:, in (?P<function>init [\w.]{1,200}|\S{1,120}))?(?! in )",
            # IPython 8.
            rf"File {_FILE}:(?P<line>\d{{1,7}})(?:, in {_FUNCTION}|(?P<top>$))",
            r"(?P<path>Cell) In ?\[[\d ]{0,6}\], line (?P<line>\d{1,7})",
            r"(?P<path>Input) In \[\d{0,6}\], in ",
            # Earlier IPythons, and Colab, which makes a link of the path.
            rf"\[?(?P<path><ipython-input-[\w-]{{1,40}}>)(?:\]\(\S{{0,200}}\))? in {_FUNCTION}",
            rf"\[?{_FILE}(?:\]\(\S{{0,200}}\))? in {_FUNCTION}(?:\(|$)",
            # rich, and pytest.
            rf"{_FILE}:(?P<line>\d{{1,7}})(?::? in ?{_FUNCTION}|:)$",
        ),
    )
)
_START = re.compile(r"Traceback \((?:most recent call|innermost) last\)")
_LINKS = {"The above exception was the direct cause": True, "During handling of the above exception": False}
_TYPE = r"(?:[A-Za-z_]\w{0,40}\.){0,8}"
_USUAL_TYPE = r"(?:[A-Z]\w{0,60}?)?(?:Error|Exception)|KeyboardInterrupt"
_EXCEPTION = re.compile(rf"[`'\"*]{{0,3}}{_TYPE}(?P<type>{_USUAL_TYPE})(?: ?: ?(?P<message>.*)|$)")
_ANY_EXCEPTION = re.compile(rf"{_TYPE}(?P<type>[A-Z][a-z]\w{{2,60}}|(?<=\.)error)(?:: (?P<message>.*))")
_WITHIN_A_LINE = re.compile(rf"(?<![\w.]){_TYPE}(?P<type>[A-Z]\w{{1,60}}?(?:Error|Exception)): (?P<message>.*)")
# People often leave the type out, and `python -m` does.
_UNTYPED = re.compile(
    r"(?:\S{0,200}python[\w.]{0,9}: |Error: )?(?P<message>(?:No module named|cannot import name|"
    r"(?P<attribute>module '[\w.]{1,80}' has no attribute)) .*)"
)
# A program that catches an error prints it behind its own words. Healthy runs say so of absent modules, too.
_CAUGHT = re.compile(
    r"(?:.{0,300}?(?i:cannot import|could not import)|(?!.{0,200}(?i:warn|debug)).{0,300}?(?i:failed|error)).{0,400}?: "
    r"(?P<message>(?:cannot import name|(?P<attribute>module '[\w.]{1,80}' has no attribute)) .*)"
)
_MAY_BE_CAUGHT = re.compile(": (?:cannot import name|module ')")
_NOT_RAISED = re.compile(r"(?i)warn|\bINFO\b|\bDEBUG\b|\bexcept\b|\braise\b|^#|^\d{1,6} ")
# pytest names the last frame below the exception.
_PLACE_BELOW = re.compile(rf"{_FILE}:(?P<line>\d{{1,7}}): (?P<type>\w{{1,80}})$")
_MARKED_CODE = re.compile(r"(?:-{1,6}>|\u2771) {0,4}(\d{1,7}) ?[| ]*(.*)")
_OTHER_CODE = re.compile(r"\d{1,7}(?: |$)|[~^ ]+$|\.\.\.|\(\.\.\.\)")
_AFTER_A_MESSAGE = re.compile(
    r"[-=*#$>+|\[(]|\S{1,80}@\S{1,80}[:$ ]|PS |\w:\\|[\w.-]{1,60}(?:==| {2,40})\d|[\w ]{1,40}: |I |\S{1,300}:\d{1,6}: "
)
# Where line ends were lost.
_RUN_TOGETHER = re.compile(
    rf'(?<=\S) {{1,40}}(?=File "[^"\n]{{1,500}}", line \d|Traceback \(most|{"|".join(_LINKS)})|(?<=last\):) (?=\S)'
)
_STANDARD = re.compile(
    r"<frozen |.*(?:/lib(?:64)?/python\d\.\d{1,2}t?/|/Lib/|/(?i:python\d{2,3}(?:\.zip)?|envs/[^/]+|\w*conda3?)/lib/)"
    r"|(?:importlib|ctypes|asyncio|multiprocessing)/\w+\.py|runpy\.py"
)


class Traceback(NamedTuple):
    # The exception that ended it comes first.
    chain: tuple[Raised, ...]
    # Its lines in the text.
    start: int
    end: int


def lines_of(text: str) -> list[str]:
    """Of cleaned text, without the bars of rich's panels and of exception groups."""
    return [line.strip("| ")[:_LONGEST_LINE] for line in _RUN_TOGETHER.sub("\n", text).split("\n")]


def tracebacks(lines: list[str], owner_of_path: OwnerOfPath) -> Iterator[Traceback]:
    """An exception's line counts as one too, where nothing else of its traceback was kept."""

    def outside_python(error: Raised) -> Raised:
        kept = (frame for frame in error.frames if not is_standard_path(frame.path))
        return replace(error, frames=tuple(replace(frame, package=owner_of_path(frame.path)) for frame in kept))

    for traceback in _Parser(lines).parse():
        yield traceback._replace(chain=tuple(map(outside_python, traceback.chain)))


def last_frames(text: str) -> Sequence[Frame]:
    """The last run of frames in a piece of cleaned text, with the standard library's, and without their packages."""
    parser = _Parser(lines_of(text))
    errors = [error for traceback in parser.parse() for error in reversed(traceback.chain) if error.frames]
    return parser.frames or (errors[-1].frames if errors else ())


def is_relayed(name: str, line: Frame | None) -> bool:
    """Whether the failing line was handed the name, by a pickle or a configuration, and does not spell it."""
    if line is None or not line.code or line.code.endswith(("(", ",", "\\", "{", "[")):
        return False
    return name.rpartition(".")[2] not in line.code and not re.match(r"(?:from|import)\s", line.code)


def is_standard_path(path: str) -> bool:
    path = re.sub(r"\\+", "/", path)
    return "-packages/" not in path and _STANDARD.match(path) is not None


@dataclass
class _Parser:
    lines: list[str]
    finished: list[Traceback] = field(default_factory=list)
    chain: list[Raised] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    # Whether the next exception was raised `from` the last, or merely after it. None if it starts a new chain.
    has_cause: bool | None = None
    is_open: bool = False
    start: int = 0
    end: int = 0
    last_frame: int = 0

    def parse(self) -> list[Traceback]:
        number = 0
        while number < len(self.lines):
            number += self._read(number)
        self._finish()
        return self.finished

    def _read(self, number: int) -> int:
        """Returns how many lines it took."""
        line = self.lines[number]
        if not line:
            return 1
        if self.is_open and number - self.last_frame > _MOST_CODE_LINES:
            self.frames, self.is_open = [], False
        if link := next((words for words in _LINKS if line.startswith(words)), None):
            self.has_cause = _LINKS[link] if self.chain else None
        elif _START.search(line):
            self.frames, self.is_open = [], False
            self._open(number)
        elif taken := self._frame(number) or self._exception(number):
            return taken
        elif self.frames:
            self._code(line, number)
        elif self.chain and (below := _PLACE_BELOW.match(line)) and below["type"] == self.chain[0].type:
            frames = (*self.chain[0].frames, Frame(below["path"], int(below["line"])))
            self.chain[0] = replace(self.chain[0], frames=frames)
        return 1

    def _finish(self) -> None:
        if self.chain:
            self.finished.append(Traceback(tuple(self.chain), self.start, self.end))
        self.chain = []

    def _open(self, number: int) -> None:
        if not self.is_open and self.has_cause is None:
            self._finish()
            self.start = number
        self.is_open, self.last_frame = True, number

    def _frame(self, number: int) -> int:
        line, taken = self.lines[number], 1
        found = _frame_in(line)
        # rich breaks a long path at its panel's edge.
        if self.is_open and re.match(r"(?:/|\w:\\)\S{20}", line) and not (found and found.groupdict().get("function")):
            following = "".join(self.lines[number + 1 : number + 2])
            if not _frame_in(following) and (whole := _frame_in(line + following) or _frame_in(f"{line} {following}")):
                found, taken = whole, 2
        if found is None:
            return 0
        self._open(number)
        parts = found.groupdict()
        path = parts["path"] or CUT + parts["cut"]
        function = parts.get("function") or ("<module>" if parts.get("top") is not None else "")
        rest = found.string[found.end() :].strip() if "cut" in parts else ""
        ending = _WITHIN_A_LINE.search(rest)
        code = rest[: ending.start()].strip() if ending else rest
        # IPython puts the class before a method's name.
        function = function if function.startswith("init ") else function.rpartition(".")[2]
        self.frames.append(Frame(path, int(parts.get("line") or 0), function, code[:_LONGEST_CODE]))
        del self.frames[:-_MOST_FRAMES]
        if ending:
            self._raise(ending["type"], ending["message"], number + 1)
        return taken

    def _code(self, line: str, number: int) -> None:
        frame = self.frames[-1]
        # Since 3.13 all the lines of a statement are shown.
        is_in_statement = frame.code.count("(") > frame.code.count(")") if frame.code else number == self.last_frame + 1
        if marked := _MARKED_CODE.match(line):
            self.frames[-1] = replace(frame, line=int(marked[1]), code=marked[2].strip()[:_LONGEST_CODE])
        elif not _OTHER_CODE.match(line) and frame.line and is_in_statement:
            self.frames[-1] = replace(frame, code=f"{frame.code} {line}".strip()[:_LONGEST_CODE])

    def _exception(self, number: int) -> int:
        line = self.lines[number]
        found = _EXCEPTION.match(line)
        if found and not self.is_open and (found["type"] == "Error" or found["message"] is None):
            found = None
        if not found and self.frames and (self.frames[-1].code or re.match(r"\w+\.[\w.]+: ", line)):
            found = None if "Warning" in line.partition(":")[0] else _ANY_EXCEPTION.match(line)
        if not found and (within := _WITHIN_A_LINE.search(line)) and not _NOT_RAISED.search(line, 0, within.start()):
            found = within
        if found:
            type, message = found["type"], found["message"] or ""
        elif untyped := _UNTYPED.match(line) or (_MAY_BE_CAUGHT.search(line) and _CAUGHT.match(line)):
            type, message = "AttributeError" if untyped["attribute"] else "ImportError", untyped["message"]
        else:
            return 0
        self._open(number)
        more = list(self._rest_of_message(message, number + 1))
        self._raise(type, "\n".join([message, *more]), number + 1 + len(more))
        return 1 + len(more)

    def _rest_of_message(self, message: str, first: int) -> Iterator[str]:
        """Up to an empty line. Without frames there is no telling a message from the prose below it."""
        for line in self.lines[first : first + _MOST_MESSAGE_LINES]:
            is_due = not message or message.endswith(":")
            if _START.search(line) or _frame_in(line) or line.startswith(tuple(_LINKS)):
                return
            if not is_due and not (self.frames and line and not _AFTER_A_MESSAGE.match(line)):
                return
            if message and not is_due and _WITHIN_A_LINE.search(line):
                return
            message = line or message
            yield line

    def _raise(self, type: str, message: str, end: int) -> None:
        message = message.strip()
        if message.count("`") % 2:
            message = message.removesuffix("`")
        error = Raised(type, message[:_LONGEST_MESSAGE], tuple(self.frames), has_cause=bool(self.has_cause))
        self.chain = [error, *self.chain[: _MOST_CHAINED - 1]]
        self.frames, self.has_cause, self.is_open, self.end = [], None, False, end


def _frame_in(line: str) -> re.Match[str] | None:
    if ".py" not in line and not line.startswith(("File", "Cell", "Input", "<ipython", "[<ipython")):
        return None
    return next(filter(None, (pattern.match(line) for pattern in _FRAMES)), None)
