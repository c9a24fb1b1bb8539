"""What a traceback or an installer's log gives away."""

import re

from envdoctor.model.paste import PATHS
from envdoctor.pasted.installers import installed_in
from envdoctor.pasted.notes import VERSION, Authority, Notes

_INSTALLER = "an installer's log"
_PYTHON_IN_PATH = re.compile(r"/lib(?:64)?/python(3)\.(\d\d?)t?/|\\Python(3)(\d\d?)\\")
_SYSTEMS_IN_PATH = {
    "windows": re.compile(r"\\[Ll]ib\\site-packages\\|\b[C-H]:\\\\?\w"),
    "linux": re.compile(r"-linux-gnu|/dist-packages/|\.so\.\d|[\x22 ]/(?:home|root|content|kaggle)/"),
    "macos": re.compile(r"(?<![\w:])/Users/|/opt/homebrew/|/Library/Frameworks/|\.dylib\b|-darwin\.so"),
}
_KINDS_IN_PATH = {
    "conda": re.compile(r"(?i)(?:conda\d?|forge\d?|mamba)[/\\](?:envs|lib)[/\\]"),
    "venv": re.compile(r"[/\\]\.?venv[/\\][Ll]ib[/\\]"),
}
_JETSON = re.compile(r"\bR(\d\d) \(release\), REVISION: ([\d.]{1,5})|(?i:\bjet(?:son|pack)\b|[-/]tegra\b|\bl4t\b)")
_WHEEL = re.compile(
    r"(?:Downloading|Using cached) (?:\S{0,300}/)?(\w{1,60})-(\d[\w.+%]{1,80})"
    r"-(?:cp|py)\w{1,9}-(\w{1,9})-([\w.]{1,120})\.whl"
)
_WHEEL_SYSTEMS = {"linux": "linux", "win": "windows", "macosx": "macos"}
_SATISFIED = re.compile(rf"Requirement already satisfied: ([\w.-]{{1,80}})[^\n]{{0,600}}\(({VERSION})\)$", re.MULTILINE)
_EXCEPTION = re.compile(r"(?<![\w.])(?:\w{1,40}\.){0,6}([A-Z][A-Za-z]{1,40}(?:Error|Exception)|OutOfResources)(?=:)")
_OTHER_ERRORS = {
    "out of memory": "out of memory",
    "device-side assert triggered": "a device-side assert",
    "illegal memory access": "an illegal memory access",
    "CUDA error": "a CUDA error",
    "Segmentation fault": "a segmentation fault",
}
_MOST_ERRORS = 5


def read(text: str, notes: Notes) -> None:
    for groups in dict.fromkeys(_PYTHON_IN_PATH.findall(text)):
        notes.say("Python", ".".join(filter(None, groups)), PATHS, Authority.HINT)
    for system, pattern in _SYSTEMS_IN_PATH.items():
        if "the system" not in notes.claims and pattern.search(text):
            notes.say("the system", system, PATHS, Authority.HINT)
    for kind, pattern in _KINDS_IN_PATH.items():
        if pattern.search(text):
            notes.say("the environment's kind", kind, PATHS, Authority.HINT)
    if "x86_64" not in text and notes.value("the system") in (None, "linux") and (found := _JETSON.findall(text)):
        notes.say("the Jetson", ".".join(max(found)).strip(".") or "(L4T)", PATHS, Authority.HINT)
    _read_installer(text, notes)
    kinds = [*_EXCEPTION.findall(text), *(kind for words, kind in _OTHER_ERRORS.items() if words in text)]
    if not kinds and "Traceback (most recent call last)" in text:
        kinds = ["a traceback"]
    notes.errors = dict.fromkeys(list(dict.fromkeys(kinds))[-_MOST_ERRORS:])


def _read_installer(text: str, notes: Notes) -> None:
    """An installer's later word replaces its earlier one, and a download only hints at what it went on to install."""
    fetched = {}
    for name, version, abi, platform in _WHEEL.findall(text):
        fetched[name] = version.replace("%2B", "+")
        if python := re.fullmatch(r"cp3(\d\d?)[mt]?", abi):
            notes.say("Python", f"3.{python[1]}", _INSTALLER, Authority.HINT)
        if system := next((system for tag, system in _WHEEL_SYSTEMS.items() if tag in platform), None):
            notes.say("the system", system, _INSTALLER, Authority.HINT)
            if machine := re.search("x86_64|aarch64|arm64", platform):
                notes.say("the machine", machine[0], _INSTALLER, Authority.HINT)
    satisfied = ((found.start(), found[1], found[2]) for found in _SATISFIED.finditer(text))
    installed = {name: version for _, name, version in sorted([*satisfied, *installed_in(text)])}
    for versions, weight in ((fetched, Authority.HINT), (installed, Authority.MENTION)):
        for name, version in versions.items():
            if re.fullmatch(VERSION, version):
                notes.package(name, version, _INSTALLER, weight)
