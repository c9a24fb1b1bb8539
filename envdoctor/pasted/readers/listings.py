"""Lists of packages: pip's, uv's and conda's, and the rows that end collect_env."""

import re

from envdoctor.pasted.notes import MINOR, VERSION, Authority, Notes, package_name

CONDA_LIST = "conda list"
FREEZE = "pip freeze"
_NAME = r"[A-Za-z][\w.-]{0,80}"
_TAGGED_PIP = re.compile(rf"\[(?:pip3?|uv)\]\s{{1,9}}({_NAME})(?:==| \(| {{1,40}})({VERSION})")
_CONDA_ROW = rf"({_NAME})[ \t]{{1,40}}({VERSION})[ \t]{{1,40}}(pypi_0|<pip>|(?=[\w.]{{0,60}}\d)[\w.]{{1,60}}|cuda|cpu)"
_TAGGED_CONDA = re.compile(rf"\[conda\]\s{{1,9}}{_CONDA_ROW}(?: {{1,40}}([\w-]{{1,40}}))?")
_CONDA = re.compile(rf"^{_CONDA_ROW}(?:[ \t]{{1,40}}([\w:/.-]{{1,200}}))?$", re.MULTILINE)
_CONDA_RUNNING = re.compile(rf"(?<!\S){_CONDA_ROW}(?: {{1,40}}(conda-forge|pytorch)(?! {{1,40}}\d))?")
_CONDA_COLLAPSED = re.compile(r"Version {1,40}Build {1,40}Channel( .*)")
_CONDA_EXPORT = re.compile(rf"^(?:- )?({_NAME})=({VERSION})(?:=([\w.]{{1,60}}))?()$", re.MULTILINE)
_PIP_ROW = re.compile(rf"^({_NAME})[ \t]{{1,40}}\(?({VERSION})\)?(?: {{1,40}}(?:\d|(?:/|\w:\\).*))?$", re.MULTILINE)
_PIP_HEADER = re.compile(r"Package\s{1,40}Version\b[\w ]{0,120}\s-{3}[- ]{0,400}")
_RUNNING_ROW = re.compile(rf"\s{{1,40}}({_NAME})\s{{1,40}}(\d\S{{0,80}})(?: {{1,40}}/\S{{1,400}})?")
_PIP_JSON = re.compile(rf'"name":\s?"({_NAME})",\s{{0,9}}"version":\s?"({VERSION})"')
_PIP_SHOW = re.compile(rf"\bName:\s({_NAME})\s{{1,9}}Version:\s({VERSION})")
_PIN = rf"(?<![\w.-])({_NAME})(?:\[[\w, -]{{1,80}}\])? ?===? ?({VERSION})(?![\w*]|\.\*)"
_UV_ADDED = re.compile(rf"^\+ {_NAME}==\d", re.MULTILINE)
_ONE_PIN = re.compile(_PIN)
_ANY_PIN = re.compile(r"[\w.,\[\]-]+===?\d[\w.+!*-]*")
_LOCAL_WHEEL = re.compile(rf"^{_NAME} @ file:\S{{1,300}}/(\w{{1,60}})-(\d[\w.+%]{{1,80}})-(?:cp|py)\d", re.MULTILINE)
_OTHER_PLATFORM = re.compile(r"""(?i)== ?['"](?:darwin|win32|windows|aarch64|arm64)|!= ?['"](?:linux|x86_64)""")
# Rows that were copied without their header, and then lost their line ends.
_RUN_ROW = rf"({_NAME})(?:==| {{1,40}})({VERSION})(?!\S)"
_RUN = re.compile(rf"(?<!\S)(?:{_RUN_ROW} {{0,40}}){{3,200}}")
_COMMAND = re.compile(r"\b(?:install|add|create)\b")
_BUILD_CUDA = re.compile(r"cuda(\d\d?)\.?(\d)(?!\d)")


def read(text: str, notes: Notes) -> None:
    for name, version in _TAGGED_PIP.findall(text):
        notes.package(name, version, "collect_env, from pip", Authority.LISTING)
    # collect_env asks whichever conda is on PATH, whose environment need not be the one that ran.
    rows = _TAGGED_CONDA.findall(text)
    ran = notes.value("torch")
    if any(package_name(row[0]) == "torch" and (ran or row[1]).startswith(row[1]) for row in rows):
        _note_conda(rows, "collect_env, from conda", Authority.HINT, notes)
    _note_conda(_CONDA.findall(text), CONDA_LIST, Authority.LISTING, notes)
    for line in _CONDA_COLLAPSED.findall(text):
        _note_conda(_CONDA_RUNNING.findall(line), CONDA_LIST, Authority.LISTING, notes)
    _note_conda(_CONDA_EXPORT.findall(text), CONDA_LIST, Authority.MENTION, notes)
    _read_pip_list(text, notes)
    for name, version in _PIP_SHOW.findall(text):
        notes.package(name, version, "pip show", Authority.LISTING)
    _read_pins(text, notes)
    for run in _RUN.finditer(text):
        if not _COMMAND.search(text[max(0, run.start() - 400) : run.start()].rpartition("\n")[2]):
            for name, version in re.findall(_RUN_ROW, run[0]):
                notes.package(name, version, "version lines", Authority.HINT)


def _note_conda(rows: list[tuple[str, str, str, str]], source: str, weight: Authority, notes: Notes) -> None:
    for name, version, build, channel in rows:
        notes.package(name, version, source, weight)
        if name == "pytorch":
            notes.say("torch's channel", "conda-forge" if "forge" in channel else "pytorch", source, Authority.HINT)
            if cuda := _BUILD_CUDA.search(build):
                notes.say("torch's CUDA", f"{cuda[1]}.{cuda[2]}", source, Authority.HINT)
            elif "cpu" in build:
                notes.say("torch's CUDA", "None", source, Authority.HINT)
        elif name == "cuda-nvcc" and (release := re.match(MINOR, version)):
            notes.say("nvcc", release[0], source, Authority.HINT)


def _read_pip_list(text: str, notes: Notes) -> None:
    rows = _PIP_ROW.findall(text) + _PIP_JSON.findall(text)
    header = _PIP_HEADER.search(text)
    # Pair by pair, for a list whose line ends were lost.
    position = header.end() - 1 if header else len(text)
    position += text[position : position + 1] == "-"
    while row := _RUNNING_ROW.match(text, position):
        rows += [(row[1], row[2])] if re.fullmatch(VERSION, row[2]) else []
        position = row.end()
    for name, version in rows:
        if name.lower() not in ("python", "pytorch"):
            notes.package(name, version, "pip list", Authority.LISTING)


def _read_pins(text: str, notes: Notes) -> None:
    # uv lists what it removed with a dash, as a person's list has it.
    is_uvs = _UV_ADDED.search(text) is not None
    for line in text.split("\n"):
        if "==" in line and _is_pins(line) and not (is_uvs and line.startswith("- ")):
            for name, version in _ONE_PIN.findall(line.partition("#")[0]):
                notes.package(name, version, FREEZE, Authority.LISTING)
    for name, version in _LOCAL_WHEEL.findall(text):
        if re.fullmatch(VERSION, version := version.replace("%2B", "+")):
            notes.package(name, version, FREEZE, Authority.LISTING)


def _is_pins(line: str) -> bool:
    """Nothing but pins, and no marker that keeps them from Linux on x86_64."""
    pins, _, marker = line.partition("#")[0].lstrip("-* ").partition(";")
    words = re.sub(" ?== ?", "==", pins).split()
    only_pins = all(
        len(word) < 200 and (_ANY_PIN.fullmatch(word) or word.startswith(("\\", "--hash"))) for word in words
    )
    return only_pins and not all(map(_OTHER_PLATFORM.search, marker.split(" or ")))
