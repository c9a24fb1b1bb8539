"""The option groups that several commands share, and what is made of their values."""

import argparse
import contextlib
import re
from collections.abc import Callable
from typing import Any, TypeVar

from envdoctor import catalogue
from envdoctor.cli.progress import announce_wait
from envdoctor.configuration import Configuration, TargetSpec, load_configuration
from envdoctor.diagnosis import Doctor, Request, program_of
from envdoctor.engine.discovery import discover
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.gate import gate_report
from envdoctor.matrix import Matrix, load_matrix
from envdoctor.matrix.schema import PLATFORMS
from envdoctor.model.capability import CAPABILITIES
from envdoctor.model.gpu import Target
from envdoctor.model.report import Ignore, Policy, Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.probes.host import DEFAULT_TIMEOUT, Host
from envdoctor.targets import chosen_targets, combined

T = TypeVar("T")
_WEEK = 7 * 24 * 3600
_NEED_AN_ENVIRONMENT = {
    "modules": "--import",
    "sources": "--source",
    **{name: f"--{name}" for name in ("libtorch", "deep", "apply", "undo", "patch", "trial", "until")},
}


def option_type(convert: Callable[[str], T], is_valid: Callable[[T], object], expected: str) -> Callable[[str], T]:
    def parse(text: str) -> T:
        with contextlib.suppress(ValueError):
            if is_valid(convert(text)):
                return convert(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")

    return parse


seconds = option_type(float, lambda value: 0 < value <= _WEEK, "a number of seconds above 0 and within a week")


def add_environment_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("environment")
    group.add_argument("--python", metavar="P", help="the interpreter, or environment folder, to examine")
    group.add_argument("--libtorch", metavar="DIR", help="also examine this libtorch, for a C++ program")
    depth = group.add_mutually_exclusive_group()
    depth.add_argument("--quick", action="store_true", help="read files only: import no package of the environment")
    depth.add_argument(
        "--deep",
        action="store_true",
        help="also import every dependency, and try torch.compile, a build and an all-reduce",
    )
    add_repeatable(group, "--import", "MODULE", "it must import", dest="modules")
    purpose = "what this script, notebook or folder imports must be there; it is read, never run"
    add_repeatable(group, "--source", "PATH", purpose, dest="sources")
    add_timeout_option(group)


def add_timeout_option(
    parser: "argparse._ActionsContainer", purpose: str = "that the driver, a tool or a smoke test may take"
) -> None:
    described = f"seconds {purpose} (default: %(default)g)"
    parser.add_argument("--timeout", metavar="S", type=seconds, default=DEFAULT_TIMEOUT, help=described)


def add_target_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("target: judge for another machine")
    add_repeatable(group, "--target-gpu", "G", 'H100, "RTX 5090", sm_120, gfx942, p5.48xlarge')
    add_repeatable(group, "--target-driver", "V", "its NVIDIA driver: 535 or 535.104.05")
    add_repeatable(group, "--target-from", "FILE", "its report, or nvidia-smi's output")
    add_repeatable(group, "--target", "NAME", "only this target of the configuration")
    add_configuration_options(parser)


def add_destination_options(group: "argparse._ActionsContainer") -> None:
    group.add_argument("--python-version", metavar="X.Y", type=_python, help="3.12, or 3.14t for free-threaded")
    group.add_argument("--target-platform", metavar="P", choices=PLATFORMS, help=", ".join(PLATFORMS))
    purpose = "the file's extra, dependency group or pixi environment"
    add_repeatable(group, "--extra --group --environment", "NAME", purpose, dest="lock_options")


def add_lock_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a lock file, in place of an environment")
    group.add_argument(
        "--lock",
        metavar="FILE",
        help="uv.lock, pylock.toml, poetry.lock, pixi.lock, environment.yml, pyproject.toml or requirements",
    )
    add_destination_options(group)


def wants_lock(args: argparse.Namespace) -> bool:
    if args.lock is None and (args.python_version or args.target_platform or args.lock_options):
        raise UsageError("--python-version, --target-platform and --extra choose a file's entries: add --lock FILE")
    for name, flag in _NEED_AN_ENVIRONMENT.items():
        if args.lock is not None and getattr(args, name, None):
            raise UsageError(f"{flag} needs an installed environment, so it cannot go with --lock")
    return args.lock is not None


def add_configuration_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_argument_group("configuration").add_mutually_exclusive_group()
    source.add_argument("--config", metavar="FILE", help="default: [tool.envdoctor] in the nearest pyproject.toml")
    source.add_argument("--no-config", action="store_true", help="read no configuration")


def add_policy_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("policy")
    purpose = f"make whatever stands in its way an error: {', '.join(CAPABILITIES)}"
    add_repeatable(group, "--require", "CAP", purpose, choices=CAPABILITIES)
    add_repeatable(group, "--ignore", "ID", "a finding id")
    group.add_argument("--fail-on", choices=("error", "warning"), help="what gives exit 1 (default: error)")
    add_matrix_option(group)


def add_matrix_option(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--matrix", metavar="FILE", action="append", default=[], help="overlay rows on the matrix")


def add_repeatable(group: "argparse._ActionsContainer", flags: str, metavar: str, purpose: str, **more: Any) -> None:
    group.add_argument(
        *flags.split(), metavar=metavar, action="append", default=[], help=f"{purpose}; repeatable", **more
    )


def configuration_from(args: argparse.Namespace) -> Configuration:
    """Read once, since it may come from a pipe. Commands without `--config` read none."""
    if "configuration" not in args:
        unwanted = getattr(args, "no_config", True)
        args.configuration = Configuration() if unwanted else load_configuration(args.config)
    configuration: Configuration = args.configuration
    return configuration


def matrix_from(args: argparse.Namespace) -> Matrix:
    return load_matrix([*configuration_from(args).matrix, *args.matrix])


def doctor_from(args: argparse.Namespace) -> Doctor:
    registry, configured = discover(), configuration_from(args)
    for origin, ids in (("--ignore", args.ignore), (f"{configured.path}: ignore", configured.ignore)):
        for ignored in ids:
            # A plugin that failed to load may be the one that defines it.
            if ignored not in registry.ids and not registry.crashes:
                raise UsageError(f"{origin} {ignored}: no check has this id{did_you_mean(ignored, registry.ids)}")
    reasons = dict.fromkeys(args.ignore, "") | dict(configured.ignore)
    policy = Policy(
        require=tuple(dict.fromkeys(args.require or configured.require)),
        ignore=tuple(Ignore(*item) for item in reasons.items()),
        fail_on=args.fail_on or configured.fail_on,
    )
    return Doctor(registry, matrix_from(args), policy)


def targets_from(args: argparse.Namespace, matrix: Matrix) -> tuple[Target, ...]:
    """Those that flags describe or pick, or else all of the configuration's. Read once, like that."""
    if "targets" not in args:
        flags = TargetSpec(tuple(args.target_gpu), tuple(args.target_driver), tuple(args.target_from))
        args.targets = chosen_targets(configuration_from(args), args.target, flags, matrix)
    targets: tuple[Target, ...] = args.targets
    return targets


def request_from(args: argparse.Namespace, matrix: Matrix) -> Request:
    target, libtorch = combined(targets_from(args, matrix)), args.libtorch
    if libtorch is not None:
        libtorch = str(catalogue.packs()["libtorch"].part("probe").locate(Host(), libtorch))
    return Request(
        python=args.python,
        depth="quick" if args.quick else "deep" if args.deep else "default",
        timeout=args.timeout,
        host=Host(on_slow=announce_wait),
        target=target,
        libtorch=libtorch,
        program=program_of(args.modules, args.sources, configuration_from(args)),
    )


def report_from(args: argparse.Namespace, doctor: Doctor, snapshot: Snapshot, request: Request | None = None) -> Report:
    """The snapshot judged for each chosen target or, with none, as it stands."""
    return gate_report(doctor, snapshot, targets_from(args, doctor.matrix), request, configuration_from(args).path)


def _python(text: str) -> str:
    if found := re.fullmatch(r"(3\.\d{1,2})(?:\.\d{1,3})?(t?)", text, re.ASCII):
        return found[1] + found[2]
    raise argparse.ArgumentTypeError(f"{text!r} is not a Python version such as 3.12 or 3.14t")
