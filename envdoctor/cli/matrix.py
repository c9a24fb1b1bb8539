"""Show the compatibility tables. Each row names its source."""

import argparse
from functools import partial

from envdoctor.cli.options import add_matrix_option, matrix_from
from envdoctor.cli.output import add_output_options, emit
from envdoctor.errors import UsageError, hint_among
from envdoctor.render.lines import definition_lines
from envdoctor.render.tables import table_lines

EXAMPLES = """\
  envdoctor matrix
  envdoctor matrix gpus
  envdoctor matrix builds --format json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the table to show (default: list them)")
    add_matrix_option(parser)
    add_output_options(parser, ("text", "json"))


def run(args: argparse.Namespace) -> int:
    matrix = matrix_from(args)
    if args.name is None:
        tables = [table for name in matrix.table_names() if (table := matrix.table(name))]
        index = partial(definition_lines, {table.name: table.description for table in tables})
        emit(args, index, json=lambda: {"tables": [table._asdict() for table in tables]})
        return 0
    chosen = matrix.table(args.name.lower())
    if chosen is None:
        raise UsageError(f"no table is named {args.name!r}{hint_among(args.name, matrix.table_names())}")
    emit(args, partial(table_lines, chosen), json=chosen._asdict)
    return 0
