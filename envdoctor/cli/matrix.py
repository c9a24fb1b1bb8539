"""Show the compatibility tables. Each row names its source."""

import argparse

from envdoctor.cli.options import add_matrix_option, matrix_from
from envdoctor.cli.output import add_output_options, emit
from envdoctor.errors import UsageError, hint_among
from envdoctor.matrix.rows import Table
from envdoctor.render.catalogue import table_lines
from envdoctor.render.lines import definition_lines

EXAMPLES = """\
  envdoctor matrix
  envdoctor matrix gpus
  envdoctor matrix builds --format json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the table to show (default: list them)")
    add_matrix_option(parser)
    add_output_options(parser, ("text", "json"))


def run(args: argparse.Namespace) -> int:
    tables = {table.name: table for table in matrix_from(args).tables()}
    if args.name is None:
        index = {name: table.description for name, table in tables.items()}
        emit(args, index, definition_lines, json=lambda _: {"tables": [table._asdict() for table in tables.values()]})
        return 0
    chosen = tables.get(args.name.lower())
    if chosen is None:
        raise UsageError(f"no table is named {args.name!r}{hint_among(args.name, tables)}")
    emit(args, chosen, table_lines, json=Table._asdict)
    return 0
