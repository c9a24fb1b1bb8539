"""Judges fixes before they are offered: variables by probing again, packages by the snapshot that they would give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from envdoctor.fixes.options import Merged, Option, merges
from envdoctor.fixes.steps import installed_by, removed_by, variable_changes
from envdoctor.fixes.torch_change import Collision
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fact import Unknown, known
from envdoctor.model.fix import Install, Rebuild, Step, Uninstall
from envdoctor.model.imports import Imports
from envdoctor.model.python import Distribution, Packages, Requirement
from envdoctor.model.report import Report
from envdoctor.model.runtime import Torch
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import TRITON_DISTRIBUTIONS, Triton
from envdoctor.model.versions import public

_NOT_INSTALLED_YET = Unknown("the new versions are not installed yet")
# Probes the same environment with some variables changed; None unsets.
ProbeAgain = Callable[[Mapping[str, str | None]], Snapshot]
_TORCHES_TRIED = 12


def project(snapshot: Snapshot, steps: Sequence[Step], matrix: Matrix, build: TorchBuild | None = None) -> Snapshot:
    """`build` is the torch that the steps install, if they install one."""
    packages = known(snapshot.packages) or Packages(complete=False)
    after = {distribution.name: distribution for distribution in reversed(packages.distributions)}
    for step in steps:
        if isinstance(step, Uninstall):
            after = {name: distribution for name, distribution in after.items() if name not in step.names}
        elif isinstance(step, Rebuild):
            after[step.name] = Distribution(step.name, step.version)
        elif isinstance(step, Install):
            after |= {name: _from_matrix(name, version, matrix) for name, version in step.versions.items()}
    if build and (triton := _triton_of(build, snapshot, matrix)):
        after["triton"] = triton
    variables = {**(known(snapshot.variables) or {}), **variable_changes(steps)}
    tritons = [after[name] for name in TRITON_DISTRIBUTIONS if name in after]
    return replace(
        snapshot,
        # Like pasted text, it is partial and rests on the tables.
        origin="pasted",
        variables={name: value for name, value in variables.items() if value is not None},
        packages=Packages(tuple(after.values()), complete=False),
        torch=_torch_of(build) if build else snapshot.torch,
        triton=Triton(tritons[0].version) if tritons else _NOT_INSTALLED_YET,
        integrity=_NOT_INSTALLED_YET,
        loading=_NOT_INSTALLED_YET,
        extensions=_NOT_INSTALLED_YET,
        imports=_NOT_INSTALLED_YET,
        gpu_code=tuple(
            code
            for code in known(snapshot.gpu_code) or ()
            if after.get(code.name) is packages.get(code.name) and not (build and code.follows_torch)
        ),
        smoke=(),
        symptoms=(),
        paste=snapshot.paste and replace(snapshot.paste, failures=(), installs=(), lock=None),
    )


def _from_matrix(name: str, version: str, matrix: Matrix) -> Distribution:
    release = matrix.package_release(name, version)
    if release is None:
        return Distribution(name, version)
    pins = {**release.pins, **({"torch": release.torch} if release.torch and release.declared else {})}
    return Distribution(name, version, requires=tuple(Requirement(*item) for item in pins.items()))


def _torch_of(build: TorchBuild) -> Torch:
    archs = build.archs if build.archs or build.backend == "cpu" else _NOT_INSTALLED_YET
    return Torch(f"{build.version}+{build.variant}", build.backend, build.cuda, archs=archs)


def _triton_of(build: TorchBuild, snapshot: Snapshot, matrix: Matrix) -> Distribution | None:
    """The Triton that the installer will bring along."""
    release, python = matrix.torch_release(build.version), known(snapshot.python)
    if not (release and build.cuda and build.platform.startswith("linux")):
        return None
    triton = matrix.companion_for("triton", build.version)
    return Distribution("triton", triton.version) if triton and (not python or release.triton_for(python.tag)) else None


@dataclass
class Verifier:
    matrix: Matrix
    judge: Callable[[Snapshot], Report]
    # None when the environment is not at hand.
    probe_again: ProbeAgain | None = None
    # The distributions that must not move.
    keep: Sequence[str] = ()
    _probed: dict[frozenset[tuple[str, str | None]], Snapshot] = field(default_factory=dict)

    def with_variables(self, report: Report, earlier: Sequence[Option], option: Option) -> Report:
        """The report once the option's variables have changed too. Raises Collision if that does not help."""
        assert self.probe_again is not None
        changes = variable_changes([step for each in (*earlier, option) for step in each.fix.steps])
        key = frozenset(changes.items())
        if key not in self._probed:
            self._probed[key] = self.probe_again(changes)
        unrelated = tuple(result for result in report.snapshot.smoke if not option.finding.accounts_for(result))
        imports = known(report.snapshot.imports) or Imports()
        failures = tuple(each for each in imports.failures if each.package not in option.finding.packages)
        after = self.judge(replace(self._probed[key], smoke=unrelated, imports=replace(imports, failures=failures)))
        # A torch that cannot load hides other faults. Those are uncovered, not caused.
        hid_others = "import:torch" in option.finding.predicts
        _verify(report, after, [option], allow_new=hid_others)
        return after

    def with_packages(self, report: Report, options: Sequence[Option]) -> Merged:
        """The first way to do all the options that the checks accept. Raises Collision if there is none."""
        objections = []
        judged = [option for option in options if option.can_be_judged]
        for merged in islice(merges(options, report.snapshot, self.matrix), _TORCHES_TRIED):
            try:
                self._respect_kept(report.snapshot, merged)
                _verify(report, self.judge(project(report.snapshot, merged.steps, self.matrix, merged.build)), judged)
            except Collision as objection:
                objections.append(objection)
            else:
                return merged
        raise objections[0]

    def _respect_kept(self, snapshot: Snapshot, merged: Merged) -> None:
        after = {**dict.fromkeys(removed_by(merged.steps)), **installed_by(merged.steps)}
        for kept in filter(None, map(snapshot.distribution, self.keep)):
            if after.get(kept.name, kept.version) not in (kept.version, public(kept.version)):
                raise Collision(f"it would move {kept.name}, which you keep")


def _verify(before: Report, after: Report, options: Sequence[Option], allow_new: bool = False) -> None:
    known_errors = [finding for finding in before.findings if finding.severity == "error"]
    fixed = {(option.finding.id, option.finding.subjects): option.finding.severity for option in options}
    for finding in after.findings:
        before_the_fix = fixed.get((finding.id, finding.subjects))
        if before_the_fix and finding.severity in (before_the_fix, "error"):
            raise Collision(f"it would not help: {finding.title}")
        if finding.severity == "error" and not allow_new and not any(map(finding.is_same_as, known_errors)):
            raise Collision(f"it would cause {finding.id}: {finding.title}")
