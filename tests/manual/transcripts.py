"""The console blocks of a page: how they are found, run and written.

A comment `<!-- setting: NAME -->` names a function of `settings.py`. The console blocks from there to the next such
comment run in order, in one folder that the function has prepared.
"""

import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONSOLE_BLOCK = re.compile(r"^```console\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SETTING = re.compile(r"^<!-- setting: (\w+) -->$", re.MULTILINE)
LEFT_OUT = "...\n"
# As long as the name of the real folder, so that lines wrap where they would for the reader.
SHOWN_FOLDER = "/home/you/project"

# What differs between the machines that run the examples, and what the pages show in its place.
_SHOWN = {
    rf"Python {re.escape(platform.python_version())}\b|Python 3\.1[12]\.\d+": "Python 3.11.7",
    r"/python3\.\d+/": "/python3.11/",
    rf"glibc {re.escape(platform.libc_ver()[1])}\b": "glibc 2.36",
    r"\b(gcc|g\+\+) \d+\.\d+\.\d+": r"\1 12.2.0",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ": "2026-12-30T09:00:00Z",
    # A report takes the random name of the folder for a secret now and then.
    r"/tmp/<\w+-1>": "/tmp/<name-1>",
    r"(?m)^envdoctor: still waiting for .*\n": "",
    # uv's progress, which depends on its cache and on the time that it takes.
    r"(?m)^ ?(Download(ing|ed) .*|Would download .*|\w+ \d+ packages? in .*)\n": "",
    # The snapshot in a report, which is one long line.
    r"(?m)^(\{.{70}).{200,}": r"\1 ...",
}


@dataclass(frozen=True)
class Transcript:
    page: Path
    setting: str
    # The part of the page that the setting governs.
    text: str

    def rerun(self, folder, variables):
        """The same text, with what its commands print today."""

        def rerun_block(block):
            steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block[1], re.MULTILINE)
            return "```console\n" + "".join(_rerun_step(*step, folder, variables) for step in steps) + "```"

        return CONSOLE_BLOCK.sub(rerun_block, self.text)


def transcripts(page):
    _, *parts = SETTING.split(page.read_text("utf-8"))
    return [Transcript(page, setting, text) for setting, text in zip(parts[::2], parts[1::2], strict=True)]


def _rerun_step(command, shown, folder, variables):
    """An output that begins with `...` keeps only as many of its last paragraphs as it has now."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    output = done.stdout.replace(str(folder), SHOWN_FOLDER)
    for pattern, replacement in _SHOWN.items():
        output = re.sub(pattern, replacement, output)
    if shown.startswith(LEFT_OUT):
        output = LEFT_OUT + "\n\n".join(output.split("\n\n")[-len(shown.split("\n\n")) :])
    return f"$ {command}\n{output}" + (f"[exit {done.returncode}]\n" if done.returncode else "")
