"""`--format` and `-o`: results go to stdout, or to a file while stdout gets the text form."""

import argparse
import contextlib
import errno
import io
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from envdoctor.atomic import write_atomically
from envdoctor.cli.progress import say
from envdoctor.errors import UsageError
from envdoctor.model.fact import Json
from envdoctor.model.report import Report
from envdoctor.render.json_form import gate_document
from envdoctor.render.lines import ASCII_MARKS, WIDEST, Line, draw, plain, width_of
from envdoctor.render.text import report_lines

T = TypeVar("T")
REPORT_FORMATS = ("text", "json", "markdown", "junit", "github")
_FILE_WIDTH = 100
# Where /dev/stdout and its like lead, on macOS and on Linux.
_DESCRIPTOR_PATH = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d{1,9})", re.ASCII)
_MOST_LINKS = 40


def add_output_options(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--format", choices=formats, default=formats[0], help=f"default: {formats[0]}")
    group.add_argument(
        "-o", "--output", metavar="FILE", help="write that format to FILE, and text to stdout; {host} is this host"
    )


def emit(
    args: argparse.Namespace, result: T, text: Callable[[T, int], Iterable[Line]], /, **formats: Callable[[T], Json]
) -> None:
    """`text` makes the result's text form for a width. `json` makes a document, and each other format a string."""

    def formatted() -> str:
        made = formats[args.format](result)
        # JSON is ASCII, so that it survives any locale and any undecodable path.
        return json.dumps(made, indent=2) + "\n" if args.format == "json" else str(made)

    path = _output_file(args)
    if path is not None or args.format == "text":
        show(text(result, width_of(sys.stdout)))
    else:
        with _writing_to_stdout():
            # It gets the same bytes as `-o` writes, whatever the locale.
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
            sys.stdout.write(formatted())
    if path is not None:
        save(path, plain(text(result, _FILE_WIDTH)) if args.format == "text" else formatted())


def require_writable_output(args: argparse.Namespace) -> None:
    """For a command that changes something: what is sure to fail afterwards is refused beforehand."""
    path = _output_file(args)
    if path is None:
        return
    try:
        stream = _stream(path)
        if isinstance(stream, int):
            os.write(stream, b"")
        elif os.path.isdir(path) or not os.path.basename(path):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        elif stream is None:
            folder = os.path.dirname(os.path.realpath(path))
            while not os.path.lexists(folder) and folder != os.path.dirname(folder):
                folder = os.path.dirname(folder)
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def emit_report(args: argparse.Namespace, report: Report) -> int:
    """Write a report in any of REPORT_FORMATS. Returns its exit code."""
    formatted = partial(_report_as, args.format, verbose=args.verbose)
    emit(args, report, partial(report_lines, verbose=args.verbose), **{args.format: formatted})
    return report.exit_code


def _report_as(form: str, report: Report, verbose: bool) -> Json:
    """A renderer is imported only when it is asked for, for the sake of start-up time."""
    if form == "markdown":
        from envdoctor.render.markdown import report_markdown

        return report_markdown(report, verbose)
    if form == "junit":
        from envdoctor.render.junit import junit_document

        return junit_document(report, verbose)
    return _github(report, verbose) if form == "github" else gate_document(report)


def _github(report: Report, verbose: bool) -> str:
    """The annotations, and the text for the log. A summary that cannot be written does not change the verdict."""
    from envdoctor.render.github import annotations, job_summary

    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as summary:
                summary.write(job_summary(report))
        except OSError as error:
            say(f"cannot write to GITHUB_STEP_SUMMARY: {error.strerror}")
    return annotations(report) + plain(report_lines(report, WIDEST, verbose)).translate(ASCII_MARKS)


def show(lines: Iterable[Line]) -> None:
    with _writing_to_stdout():
        draw(lines, sys.stdout)


@contextlib.contextmanager
def _writing_to_stdout() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        # Or the flush at exit would fail again, with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that has seen enough (`| head`) must not change the verdict.
        if not isinstance(error, BrokenPipeError):
            raise UsageError(f"cannot write to stdout: {error.strerror}") from error


def _output_file(args: argparse.Namespace) -> str | None:
    """None for stdout, by whatever name."""
    path: str | None = args.output
    if path is None or path == "-":
        return None
    if "{host}" in path:
        import socket

        path = path.replace("{host}", socket.gethostname().replace(os.sep, "_"))
    return None if _stream(path) == 1 else path


def save(path: str, content: str) -> None:
    """A file is replaced whole. A stream is added to, since it may lead to a log that others write too."""
    data = content.encode("utf-8", "backslashreplace")
    try:
        if (stream := _stream(path)) is None:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            write_atomically(os.path.realpath(path), data)
        else:
            with open(stream, "ab", closefd=isinstance(stream, str)) as file:
                file.write(data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def _stream(path: str) -> int | str | None:
    """Our own descriptor that the path leads to, or else the path if it is any other stream. None for a file."""
    named = _descriptor_path(path)
    if named and named["process"] in (None, os.path.basename(os.path.realpath("/proc/self"))):
        return int(named["number"])
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return path if named or (os.path.exists(path) and not os.path.isfile(path)) else None


def _descriptor_path(path: str) -> re.Match[str] | None:
    """Follows links one at a time, because `realpath` would go on to the file behind the descriptor."""
    with contextlib.suppress(OSError):
        for _ in range(_MOST_LINKS):
            folder = os.path.realpath(os.path.dirname(path))
            path = os.path.join(folder, os.path.basename(path))
            if named := _DESCRIPTOR_PATH.fullmatch(path):
                return named
            path = os.path.join(folder, os.readlink(path))
    return None
