"""What the checks of every vendor's devices share: how findings are weighed, and what opens a closed device node."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, Manual, NotChecked, SetVariable, by_hand
from envdoctor.sdk.facts import DeviceFile, Gpu, Runtime, Snapshot, System, known
from envdoctor.sdk.tables import Build, Objection, ObjectionKind, catalogue, machine_of, objections
from envdoctor.sdk.versions import Backend
from envdoctor_checks.common.gpu_code import about_package, judged_code
from envdoctor_checks.common.system_packages import as_root

RELEASE_FROM_VFIO = Fix("release the GPU from vfio-pci, which keeps it for a virtual machine, and reboot")
_EAGER_TESTS = ("matmul:cuda:*", "convolution:cuda:*", "backward:cuda:*")
_COMPILED_TESTS = ("triton-run:cuda*", "torch-compile:cuda*")


def names(gpus: Iterable[Gpu]) -> str:
    return ", ".join(dict.fromkeys(map(str, gpus)))


def first_on_path(snapshot: Snapshot, *folders: str) -> SetVariable:
    entries = dict.fromkeys(filter(None, (*folders, snapshot.variable("LD_LIBRARY_PATH"))))
    return SetVariable("LD_LIBRARY_PATH", ":".join(entries))


def failing_gpu_tests(snapshot: Snapshot, finding: Finding) -> Finding:
    """The finding as the cause of whatever fails on the GPU. What ran here says nothing about a target."""
    if snapshot.target:
        return finding
    own_tests = (test for runtime in known_runtimes(snapshot) for test in runtime.gpu_tests)
    return replace(finding, predicts=_EAGER_TESTS, explains=("devices:cuda", *own_tests, *_COMPILED_TESTS))


def as_risk(finding: Finding) -> Finding:
    """The finding as a warning that stands in nothing's way, and that work on another GPU does not refute."""
    return replace(finding, severity="warning", blocks=(), predicts=(), explains=finding.predicts + finding.explains)


def beside_supported(finding: Finding, supported: Iterable[Gpu], use_only_them: Fix, *, is_default: bool) -> Finding:
    """A finding on some of a machine's GPUs. It is only a risk, unless work goes to one of those by default."""
    hide = replace(use_only_them, gives_something_up=True)
    if is_default:
        return replace(finding, fixes=(*finding.fixes, hide))
    evidence = (*finding.evidence, f"{names(supported)} is supported, but a program that uses every GPU will fail")
    return replace(as_risk(finding), evidence=evidence, fixes=(hide, *finding.fixes))


def objections_to(
    context: Context, runtime: Runtime, kind: ObjectionKind, archs: tuple[str, ...] = ()
) -> list[Objection]:
    machine = machine_of(context.snapshot, known(runtime.backend))
    found = objections(Build(runtime.version, runtime.variant, runtime.cuda, archs), machine, context.matrix)
    return [objection for objection in found if objection.kind == kind]


def for_each_runtime(
    context: Context, rule: Callable[[Context, Runtime], Iterable[Finding]], backend: Backend | None = None
) -> Iterator[Finding]:
    """The rule's findings on each runtime of this backend. One that cannot be judged does not stop the rest.

    A rule advises another torch. A pack whose `checks` has `adopt(context, finding)` puts its own advice there.
    Each package with GPU code of this backend is a runtime too. Those that follow torch wait until it is sound.
    """
    gaps, torch_is_at_fault = [], False
    for fact in context.snapshot.runtimes:
        try:
            runtime = context.need(fact)
            if backend in (None, context.need(runtime.backend)):
                adopt = getattr(catalogue.packs()[runtime.name].part("checks"), "adopt", None)
                for finding in rule(context, runtime):
                    torch_is_at_fault |= runtime.name == "torch" and finding.severity != "info"
                    yield adopt(context, finding) if adopt else finding
        except NotChecked as gap:
            gaps.append(gap)
    for code in judged_code(context.snapshot, backend):
        try:
            found = () if code.follows_torch and torch_is_at_fault else rule(context, code.runtime)
            yield from filter(None, (about_package(context, code, finding) for finding in found))
        except NotChecked as gap:
            gaps.append(NotChecked(gap.reason, essential=False))
    if gaps:
        raise gaps[0]


def known_runtimes(snapshot: Snapshot) -> list[Runtime]:
    return [runtime for runtime in snapshot.runtimes if isinstance(runtime, Runtime)]


def refusal(file: DeviceFile) -> str:
    if file.state == "withheld":
        return f"the mode of {file.path} admits this user, but a device cgroup or a security module refuses it"
    owner = f", which belongs to group {file.group_name or file.group}" if file.group else ""
    return f"this user may not read and write {file.path}{owner}"


def ways_in(
    system: System, files: Sequence[DeviceFile], docker_run: str, without_group: Fix, *, is_gpu: bool = True
) -> list[Fix]:
    """`docker_run` starts a container with the devices. `without_group` opens nodes that have no group to join."""
    denied = [file for file in files if file.state == "denied"]
    if not denied:
        return be_given_the_device(system, docker_run, is_gpu=is_gpu)
    if not all(file.group for file in denied):
        return [without_group]
    if system.container:
        # A container needs the host's ids, since its own names differ.
        added = " ".join(sorted({f"--group-add {file.group}" for file in denied}))
        summary = "give the container's user the host's groups (rootless Podman: --group-add keep-groups)"
        return [by_hand(summary, f"{docker_run} {added} IMAGE")]
    groups = ",".join(sorted({str(file.group_name or file.group) for file in denied}))
    return [Fix("join the device's groups, then log in again", (as_root(system, f"usermod -a -G {groups} $LOGNAME"),))]


def be_given_the_device(system: System, docker_run: str, *, is_gpu: bool = True) -> list[Fix]:
    """No group and no file mode gets past a cgroup."""
    # These containers stay in the cgroup of the job that starts them.
    if system.container in (None, "apptainer", "singularity", "enroot"):
        return [Fix("under a scheduler, ask for the device", (Manual("srun --gpus=1 --pty bash"),) if is_gpu else ())]
    return [
        Fix("restart the container: a `systemctl daemon-reload` on the host can revoke its devices"),
        by_hand("start it with the device (in Kubernetes, set a limit for it)", f"{docker_run} IMAGE"),
    ]
