"""Modules of the stack that lose to another of the same name, earlier on the import path."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, Fix, Rename, SetVariable, UnsetVariable, check, finding_of
from envdoctor.sdk.facts import Copy, Shadow, Snapshot, known
from envdoctor.sdk.tables import in_stack
from envdoctor.sdk.versions import minor, release, satisfies
from envdoctor_checks.packages.checks.common import (
    SYMPTOMS,
    blocked_by,
    requirers,
    subjects_of,
    tests_of,
    torch_import_faults,
)

# The first torch that can use NumPy 2: https://github.com/pytorch/pytorch/issues/107302
_NUMPY_2_SINCE = (2, 3)
# Built against one torch release, or driven by one.
_BOUND_TO_TORCH = ("torchvision", "torchaudio", "xformers")


@check(
    "package-shadowed",
    what="A file, a folder or a second installation comes before an installed package on the import path.",
    why="Python imports the first match: from the script's folder, PYTHONPATH, the user site, then the environment.",
    fix="Rename the file or folder that bears the package's name, or start Python elsewhere.",
    sources=("https://docs.python.org/3/library/sys_path_init.html",),
    guards=("import",),
    outranks=(*SYMPTOMS, "python-unsupported"),
)
def package_shadowed(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    installs: dict[str, list[Shadow]] = {}
    for shadow in context.need(snapshot.integrity).shadows:
        if shadow.first.name is None:
            yield _stray(snapshot, shadow)
        # An environment that overrides the system's packages is doing its job.
        elif shadow.route != "environment":
            installs.setdefault(shadow.first.folder, []).append(shadow)
    yield from (_second_install(snapshot, shadows) for shadows in installs.values())


def _stray(snapshot: Snapshot, shadow: Shadow) -> Finding:
    module, first = shadow.module, shadow.first
    only_here = shadow.route == "working-folder"
    stem = first.path.removesuffix(".py")
    is_risk = shadow.inside_package or shadow.may_suffice
    # The user's own code imports it by that name, so a mere risk is no reason for a plan to rename it.
    rename = Rename(first.path, f"{stem}_local{first.path[len(stem) :]}")
    renaming = Fix("rename it", (rename,), gives_something_up=is_risk)
    off_path = _off_the_path(snapshot, shadow)
    real = f"the installed {_named(shadow.hidden)}" if shadow.hidden.name else "Python's own"
    victim = module if in_stack(shadow.hidden.name or "") else "torch"
    needed = "" if victim == module else ", which `import torch` needs"
    return finding_of(
        "warning" if is_risk else "error",
        f"`import {module}` gets {first.path}, not {real}",
        (_route(shadow), f"it hides {shadow.hidden.path}{needed}"),
        *((off_path, renaming) if shadow.route == "pythonpath" else (renaming, off_path)),
        blocks=() if is_risk else blocked_by((victim,)),
        # The other probes do not look in the working folder, so what they find is no symptom of this.
        subjects=() if only_here else subjects_of([shadow.hidden.name or module], [module]),
        explains=() if only_here else ("*",) if victim == "torch" else tests_of([module]),
    )


def _second_install(snapshot: Snapshot, shadows: list[Shadow]) -> Finding:
    only_here = shadows[0].route == "working-folder"
    harms = {} if only_here else {shadow: harm for shadow in shadows if (harm := _harm(snapshot, shadow))}
    differing = [shadow for shadow in shadows if shadow.first.version != shadow.hidden.version]
    lead = next(iter(harms or differing or shadows))
    # With the system's Python, `pip install --user` is the ordinary way to upgrade.
    ordinary = lead.route == "user-site" and snapshot.known_python.kind == "system"
    modules = [shadow.module for shadow in shadows]
    names = [copy.name for shadow in shadows for copy in (shadow.first, shadow.hidden) if copy.name]
    names += [name for shadow in harms for name in _tied_to(snapshot, shadow.module)]
    hiding = dict.fromkeys(f"{_named(shadow.first)} hides {_named(shadow.hidden)}" for shadow in shadows)
    displaced = _named(lead.hidden) if lead in differing else "the environment's own"
    return finding_of(
        "error" if harms else "warning" if differing and not ordinary else "info",
        f"`import {lead.module}` gets {_named(lead.first)} from {lead.first.folder}, not {displaced}",
        (*dict.fromkeys(harms.values()), _route(lead), f"{', '.join(hiding)} in {lead.hidden.folder}"),
        _off_the_path(snapshot, lead),
        blocks=blocked_by([shadow.module for shadow in harms]) if harms else (),
        subjects=() if only_here else subjects_of(names, modules),
        explains=() if only_here else tests_of(shadow.module for shadow in harms or differing),
    )


def _harm(snapshot: Snapshot, shadow: Shadow) -> str | None:
    """What the first copy breaks that the hidden one would not."""
    torch, python = known(snapshot.torch), known(snapshot.python)
    first, hidden = shadow.first.version or "", shadow.hidden.version or ""
    if python and shadow.first.pythons and python.tag not in shadow.first.pythons:
        return f"that {shadow.module} is built for Python {', '.join(shadow.first.pythons)}"
    # A fault that comes from elsewhere would stop the same version just as well.
    faults = [fault for fault in torch_import_faults(snapshot) if first != hidden or fault.kind == "not-found"]
    if shadow.module == "torch" and faults:
        return "that torch cannot load its libraries"
    if shadow.module == "numpy" and torch and release(torch.version) < _NUMPY_2_SINCE:
        return f"torch {torch.version} cannot use NumPy 2" if release(first) >= (2,) > release(hidden) else None
    if not first or minor(first) == minor(hidden):
        return None
    for user in requirers(snapshot, shadow.module) if shadow.module == "torch" else ():
        if user.name in _BOUND_TO_TORCH and user == snapshot.distribution(user.name):
            wanted = str(user.requirement_on("torch")).removeprefix("torch")
            if satisfies(hidden, wanted) and satisfies(first, wanted) is False:
                return f"{user} is built for the hidden torch {hidden}"
    companion = snapshot.distribution(shadow.module) if shadow.module in _BOUND_TO_TORCH else None
    pin = companion.requirement_on("torch") if companion else None
    if torch and pin and satisfies(torch.version, pin.specifier) is False:
        return f"{companion} requires {pin}, but torch is {torch.version}"
    return None


def _tied_to(snapshot: Snapshot, module: str) -> list[str]:
    """Whatever was chosen to suit the hidden torch now looks mismatched."""
    torch = snapshot.distribution("torch")
    if module != "torch" or torch is None:
        return []
    required = [requirement.name for requirement in torch.requires if requirement.name != "setuptools"]
    return required + [user.name for user in requirers(snapshot, "torch")]


def _named(copy: Copy) -> str:
    return f"{copy.name} {copy.version}" if copy.version else f"a copy of {copy.name}"


def _route(shadow: Shadow) -> str:
    reason = {
        "working-folder": "is the working folder, which `python -c`, notebooks and the scripts in it search first",
        "pythonpath": "is on PYTHONPATH",
        "user-site": "is the user site, which comes before the environment",
        "pth": f"is put on the path by {shadow.pth_file}",
        "environment": "comes earlier on the import path",
    }
    return f"{shadow.first.folder} {reason[shadow.route]}"


def _off_the_path(snapshot: Snapshot, shadow: Shadow) -> Fix:
    if shadow.route == "pythonpath":
        rest = (";" if snapshot.known_system.os == "windows" else ":").join(shadow.other_entries)
        step = SetVariable("PYTHONPATH", rest) if rest else UnsetVariable("PYTHONPATH")
        return Fix("take that folder off PYTHONPATH", (step,))
    if shadow.route == "user-site":
        return Fix("ignore the user site", (SetVariable("PYTHONNOUSERSITE", "1"),))
    if shadow.pth_file:
        return Fix("disable that .pth file", (Rename(shadow.pth_file, f"{shadow.pth_file}.disabled"),))
    return Fix("work from another folder" if shadow.route == "working-folder" else "remove that copy")
