"""Diagnose every node of a torchrun job, find the odd one, and try an all-reduce. Rank 0 prints the report."""

import argparse
import os
import time
from pathlib import Path

from envdoctor.cli import options
from envdoctor.cli.output import add_output_options, emit
from envdoctor.cli.shutdown import Signals
from envdoctor.cluster.leader import Leader
from envdoctor.cluster.messages import launch_from
from envdoctor.cluster.node import Node
from envdoctor.probes import process
from envdoctor.probes.host import Host
from envdoctor.probes.interpreter import choose_interpreter
from envdoctor.probes.scratch import scratch_folder
from envdoctor.render.cluster import cluster_document, cluster_lines, cluster_markdown

EXAMPLES = """\
  torchrun --standalone --nproc-per-node gpu -m envdoctor cluster
  torchrun --nnodes 64 --nproc-per-node 8 --rdzv-backend c10d --rdzv-endpoint node001:29400 -m envdoctor cluster"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", metavar="P", help="the interpreter, or environment folder, to examine")
    options.add_timeout_option(parser, "within which the report is out")
    options.add_policy_options(parser)
    options.add_configuration_options(parser)
    add_output_options(parser, ("text", "json", "markdown"))


def run(args: argparse.Namespace) -> int:
    launch = launch_from(os.environ)
    if launch.local_rank:
        # The first worker of each node acts for all. One that ends well ends no other.
        return 0
    doctor = options.doctor_from(args)
    overlays = [*options.configuration_from(args).matrix, *args.matrix]
    passed_on = [*(f"--matrix={path}" for path in overlays), *(f"--require={each}" for each in doctor.policy.require)]
    python = choose_interpreter(Host(), args.python).executable
    # From here on a signal is only noted, so that the report still comes out.
    signals = Signals()
    signals.install()
    with scratch_folder() as folder:
        node = Node(launch, doctor, python, args.timeout, passed_on, Path(folder), lambda: signals.first)
        try:
            code = node.follow()
            if code is None:
                code = _lead(node, args)
        finally:
            with process.stopped():
                # Their own children go with this process; meanwhile nothing may write to the folder.
                time.sleep(0.1)
    return 128 + signals.first if signals.first else code


def _lead(node: Node, args: argparse.Namespace) -> int:
    code = 2
    try:
        report = Leader(node).report()
        emit(args, report, cluster_lines, json=cluster_document, markdown=cluster_markdown)
        code = report.exit_code
    finally:
        node.dismiss_the_others(code)
    return code
