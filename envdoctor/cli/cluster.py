"""Diagnose every node of a torchrun job, find the odd one, and try an all-reduce. Rank 0 prints the report."""

import argparse
import os
import sys
from functools import partial

from envdoctor.cli import options
from envdoctor.cli.output import add_output_options, emit
from envdoctor.cluster.job import run_node
from envdoctor.cluster.launch import launch_from
from envdoctor.cluster.node import Job
from envdoctor.model.cluster import ClusterReport
from envdoctor.model.report import Report
from envdoctor.probes.environment_choice import choose_interpreter
from envdoctor.probes.host import Host
from envdoctor.render.cluster import cluster_document, cluster_lines, cluster_markdown
from envdoctor.render.lines import Span, draw, width_of
from envdoctor.render.text import report_lines

EXAMPLES = """\
  torchrun --standalone --nproc-per-node gpu -m envdoctor cluster
  torchrun --nnodes 64 --nproc-per-node 8 --rdzv-backend c10d --rdzv-endpoint node001:29400 -m envdoctor cluster"""
FORMATS = ("text", "json", "markdown")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", metavar="P", help="the interpreter, or environment folder, to examine")
    options.add_timeout_option(parser, "within which the report is out")
    options.add_policy_options(parser)
    options.add_configuration_options(parser)
    add_output_options(parser, FORMATS)


def run(args: argparse.Namespace) -> int:
    launch = launch_from(os.environ)
    if launch.local_rank:
        # The first worker of each node acts for all. One that ends well ends no other.
        return 0
    doctor = options.doctor_from(args)
    overlays = [*options.configuration_from(args).matrix, *args.matrix]
    passed_on = [*(f"--matrix={path}" for path in overlays), *(f"--require={each}" for each in doctor.policy.require)]
    job = Job(launch, doctor, choose_interpreter(Host(), args.python).executable, args.timeout, passed_on)
    return run_node(job, partial(emit_cluster, args), _report_alone)


def emit_cluster(args: argparse.Namespace, report: ClusterReport) -> None:
    text = partial(cluster_lines, report)
    emit(args, text, json=lambda: cluster_document(report), markdown=lambda: cluster_markdown(report))


def _report_alone(message: str, report: Report | None) -> None:
    own = report_lines(report, width_of(sys.stderr)) if report else ()
    draw([[Span(f"envdoctor: {message}")], *own], sys.stderr)
    sys.stderr.flush()
