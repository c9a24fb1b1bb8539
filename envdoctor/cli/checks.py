"""List the checks, those of installed plugins too."""

import argparse

from envdoctor.cli.output import add_output_options, emit
from envdoctor.cli.progress import say
from envdoctor.engine.discovery import discover
from envdoctor.render.catalogue import catalogue_document, catalogue_markdown, description_lines, list_lines

EXAMPLES = """\
  envdoctor checks
  envdoctor checks --verbose"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="also say why each matters, and its fix")
    add_output_options(parser, ("text", "json", "markdown"))


def run(args: argparse.Namespace) -> int:
    registry = discover()
    text = description_lines if args.verbose else list_lines
    emit(args, registry.all_checks, text, json=catalogue_document, markdown=catalogue_markdown)
    for crash in registry.crashes:
        say(f"{crash.part} did not load: {crash.reason}")
    return 3 if registry.crashes else 0
