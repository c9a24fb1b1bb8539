"""The options of `fix --trial`, and the plans that `fix` shows or applies with and without it."""

import argparse
from collections.abc import Sequence

from envdoctor.cli import options
from envdoctor.cli.progress import progress_display, say
from envdoctor.diagnosis import Doctor, Request
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.plan import Plan
from envdoctor.model.report import Report
from envdoctor.model.versions import canonical_name

_MOST_TRIALS, _MOST_SECONDS = 30, 900.0


def add_trial_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("trials: they use your package index, and change only a scratch copy")
    group.add_argument("--trial", action="store_true", help="search for the repair, and prove it")
    group.add_argument("--until", metavar="COMMAND", help="as --trial; repaired means that this shell command exits 0")
    group.add_argument("--keep", metavar="NAME", action="append", default=[], help="it does not move; repeatable")
    group.add_argument(
        "--allow-builds", action="store_true", help="also try releases without a wheel, which runs their code"
    )
    group.add_argument("--max-trials", metavar="N", type=int, default=_MOST_TRIALS, help="default: %(default)d")
    group.add_argument(
        "--max-seconds", metavar="S", type=options.seconds, default=_MOST_SECONDS, help="default: %(default)g"
    )


def check_trial_options(args: argparse.Namespace) -> None:
    if args.until is not None and not args.until.strip():
        raise UsageError("--until needs a command")
    if args.max_trials < 1:
        raise UsageError("--max-trials must be at least 1")
    for flag, given in {"--quick": args.quick, "--undo": args.undo, "--patch": args.patch}.items():
        if given and (args.trial or args.until):
            raise UsageError(f"{flag} runs no trial, so it cannot go with --trial or --until")


def kept(args: argparse.Namespace, report: Report) -> tuple[str, ...]:
    """A misspelt flag would keep nothing. The configuration may serve environments that lack some of its names."""
    packages = known(report.snapshot.packages)
    installed = [each.name for each in packages.distributions] if packages else []
    for name in map(canonical_name, args.keep):
        if packages and name not in installed:
            raise UsageError(f"--keep {name}: no such distribution is installed{did_you_mean(name, installed)}")
    return tuple(map(canonical_name, (*args.keep, *options.configuration_from(args).keep)))


def plans_for(
    args: argparse.Namespace, doctor: Doctor, request: Request, report: Report
) -> tuple[Sequence[Plan], tuple[Finding, ...]]:
    """The best plan with its alternatives, and the finding for an `--until` command that fails."""
    keep = kept(args, report)
    if not (args.trial or args.until):
        return doctor.advisor(report, request, keep).plans(), ()
    from envdoctor.search.experiment import SearchOptions
    from envdoctor.search.planning import TrialPlanner

    with progress_display() as progress:
        wishes = SearchOptions(args.until, keep, args.allow_builds, args.max_trials, args.max_seconds, progress, say)
        planner = TrialPlanner(doctor, request, report, wishes)
        return [planner.plan()], planner.failing_command
