"""Give the newest set of torch and the named packages that works on this machine, or on a target."""

import argparse
import re
import sys

from envdoctor import catalogue
from envdoctor.cli import options
from envdoctor.cli.output import add_output_options, emit
from envdoctor.cli.progress import announce_wait
from envdoctor.diagnosis import Request, survey
from envdoctor.errors import UsageError
from envdoctor.fixes.recommending import Destination, recommend
from envdoctor.probes.host import Host
from envdoctor.render.lines import draw, width_of
from envdoctor.render.recommendation import (
    dockerfile_instruction,
    recommendation_document,
    recommendation_lines,
    requirements_file,
    uv_fragment,
)
from envdoctor.targets import combined

EXAMPLES = """\
  envdoctor recommend torchvision torchaudio
  envdoctor recommend vllm --target-gpu H100 --target-driver 535 --python-version 3.12
  envdoctor recommend 'torch<2.6' xformers --format requirements -o requirements.txt
  envdoctor recommend -r requirements.in --target-gpu H100 --target-driver 580 --format dockerfile"""
_glibc = options.option_type(str, re.compile(r"2\.[0-9]{1,2}").fullmatch, "a glibc version such as 2.28")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "packages",
        metavar="PACKAGE",
        nargs="*",
        help=f"with any specifier and extras: torch, {', '.join(catalogue.released_packages())}",
    )
    parser.add_argument(
        "-r",
        "--requirements",
        metavar="FILE",
        help="pin all that this requirements file or pyproject.toml needs; uv or pip asks your package index",
    )
    parser.add_argument("--python", metavar="P", help="the interpreter, or environment folder, to install into")
    options.add_matrix_option(parser)
    options.add_target_options(parser)
    group = parser.add_argument_group("the target's software (default: as here)")
    options.add_destination_options(group)
    group.add_argument("--target-glibc", metavar="X.Y", type=_glibc, help="2.28, as `ldd --version` gives it")
    options.add_timeout_option(parser)
    add_output_options(parser, ("text", "requirements", "uv", "dockerfile", "json"))


def run(args: argparse.Namespace) -> int:
    matrix = options.matrix_from(args)
    host = Host(timeout=args.timeout, on_slow=announce_wait)
    request = Request(args.python, "quick", args.timeout, combined(options.targets_from(args, matrix)), host=host)
    snapshot = survey(request, matrix)
    destination = Destination(args.python_version, args.target_platform, args.target_glibc)
    if args.requirements is not None:
        from envdoctor.cli.locks import read_lock
        from envdoctor.whole_project import recommend_project

        # A `${VARIABLE}` stays as it is, so that no password gets into the result.
        lock = read_lock(args.requirements, {})
        result = recommend_project(lock, args.lock_options, args.packages, snapshot, destination, matrix, host)
    elif args.lock_options:
        raise UsageError("--extra chooses a file's entries: add -r FILE")
    else:
        result = recommend(args.packages, snapshot, destination, matrix)
    if result.collision and args.format in ("requirements", "uv", "dockerfile"):
        # A file with no pins in it would install nothing, and succeed.
        draw(recommendation_lines(result, width_of(sys.stderr)), sys.stderr)
        return 1
    emit(
        args,
        result,
        recommendation_lines,
        requirements=requirements_file,
        uv=uv_fragment,
        dockerfile=dockerfile_instruction,
        json=recommendation_document,
    )
    return 1 if result.collision else 0
