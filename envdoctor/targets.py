"""From the names that people give a machine, in flags, files and the configuration, to targets."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from envdoctor.configuration import Configuration, TargetSpec
from envdoctor.errors import UsageError, hint_among
from envdoctor.matrix import Matrix
from envdoctor.model.fact import known
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.versions import release

_DRIVER = re.compile(r"[rR]?([1-9]\d{2,3}(?:\.\d{1,3}){0,2})", re.ASCII)


def chosen_targets(
    configuration: Configuration, names: Sequence[str], flags: TargetSpec, matrix: Matrix
) -> tuple[Target, ...]:
    """Flags amend the targets that `names` picks; with no names, they replace all of the configuration's."""
    configured = configuration.targets
    for name in names:
        if name not in configured:
            hint = hint_among(name, configured) if configured else "; no configuration names any"
            raise UsageError(f"--target {name}: no target has this name{hint}")
    flagged = _machines(flags, matrix)
    if flagged and not names:
        return _named([_with_a_gpu(target, flags) for target in flagged], None)
    targets: list[Target] = []
    for name in dict.fromkeys(names or configured):
        try:
            machines = _over(flagged, _machines(configured[name], matrix))
            targets += _named([_with_a_gpu(target, configured[name]) for target in machines], name)
        except UsageError as error:
            raise UsageError(f"{configuration.path}: targets.{name}: {error}") from error
    return tuple(targets)


def _machines(spec: TargetSpec, matrix: Matrix) -> list[Target]:
    """One for each driver and each file, with all of the GPUs."""
    drivers: Sequence[str | None] = spec.drivers or [None]
    stated = [target for driver in drivers if (target := parse_target(matrix, spec.gpus, driver))]
    return _over(stated, [_from_file(file, matrix) for file in spec.files])


def _over(firsts: Sequence[Target], seconds: Sequence[Target]) -> list[Target]:
    """Each of the second with whatever each of the first states in place of its own."""
    if not (firsts and seconds):
        return list(dict.fromkeys([*firsts, *seconds]))
    pairs = product(firsts, seconds)
    return list(dict.fromkeys(Target(one.gpus or other.gpus, one.driver or other.driver) for one, other in pairs))


def _named(targets: Sequence[Target], name: str | None) -> tuple[Target, ...]:
    """Several machines under one name, or under none, are told apart by what differs."""
    if len(targets) == 1:
        return (replace(targets[0], name=name),)
    same_gpus = len({target.gpus for target in targets}) == 1
    labels = [f"driver {target.driver}" if same_gpus and target.driver else str(target) for target in targets]
    names = [f"{name} ({label})" if name else label for label in labels]
    return tuple(replace(target, name=own) for target, own in zip(targets, names, strict=True))


def _with_a_gpu(target: Target, spec: TargetSpec) -> Target:
    if not spec.files:
        return target
    file = spec.files[0] if len(spec.files) == 1 else f"one of {', '.join(spec.files)}"
    advice = "name it with --target-gpu, or give the output of `nvidia-smi -q` or `envdoctor report` from that machine"
    if not target.gpus:
        raise UsageError(f"{file} names no GPU; {advice}")
    if unknown := next((gpu for gpu in target.gpus if gpu.arch is None), None):
        raise UsageError(f"{file} does not tell which GPU {unknown.name!r} is; {advice}")
    return target


def parse_target(matrix: Matrix, gpus: Sequence[str], driver: str | None) -> Target | None:
    if not gpus and driver is None:
        return None
    distinct = dict.fromkeys(_gpu(matrix, name) for name in gpus)
    return Target(tuple(distinct), None if driver is None else _driver(driver))


def _from_file(file: str, matrix: Matrix) -> Target:
    """The machine that a report or a paste came from, with its hidden GPUs too."""
    from envdoctor.pasted import read_source

    snapshot = read_source(file, matrix).snapshot
    gpus = [Gpu(gpu.name, gpu.vendor, gpu.arch) for gpu in known(snapshot.host_gpus) or ()]
    nvidia = known(snapshot.nvidia)
    driver = nvidia and nvidia.driver
    try:
        return Target(tuple(dict.fromkeys(gpus)), _driver(driver) if driver else None)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from error


def combined(targets: Sequence[Target]) -> Target | None:
    """Every GPU of the targets, and the oldest of their drivers."""
    if len(targets) < 2:
        return targets[0] if targets else None
    drivers = [target.driver for target in targets if target.driver]
    gpus = dict.fromkeys(gpu for target in targets for gpu in target.gpus)
    return Target(tuple(gpus), min(drivers, key=release, default=None))


def _gpu(matrix: Matrix, name: str) -> Gpu:
    models = matrix.find_gpus(name)
    if not models:
        nearest = ", ".join(matrix.nearest_gpu_names(name))
        hint = f"; the nearest are {nearest}" if nearest else ""
        raise UsageError(f"unknown target GPU {name!r}{hint} (`envdoctor matrix gpus` lists all; sm_90 works too)")
    if len({model.arch for model in models}) > 1:
        choices = ", ".join(f"{model.name} ({model.arch})" for model in models)
        raise UsageError(f"the target GPU {name!r} could be any of {choices}")
    return Gpu(models[0].name, models[0].vendor, models[0].arch)


def _driver(text: str) -> str:
    if found := _DRIVER.fullmatch(text.strip()):
        return found[1]
    hint = "; that looks like a CUDA version" if re.fullmatch(r"1\d\.\d", text) else ""
    raise UsageError(f"the target driver {text!r} is not a driver version such as 535 or 535.104.05{hint}")
