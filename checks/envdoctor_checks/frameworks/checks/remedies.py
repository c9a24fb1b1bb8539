"""The release of a framework that suits the machine and the libraries at hand, or the libraries that it lacks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from envdoctor.sdk.checking import ChangeTorch, Context, Fix, Install, SetVariable, Step, Uninstall
from envdoctor.sdk.facts import Snapshot, known
from envdoctor.sdk.tables import Build, catalogue, machine_of, objections, words
from envdoctor.sdk.versions import expand_archs, is_older, minor, public, release
from envdoctor_checks.frameworks.facts import Framework
from envdoctor_checks.frameworks.kinds import Kind

_Row = Mapping[str, Any]
# By CUDA, the first jaxlib that has a plugin of its own version.
_FIRST_JAX_PLUGIN = {"12": "0.4.26", "13": "0.7.0"}


def remedy(context: Context, kind: Kind, framework: Framework, lacking: list[str]) -> Fix:
    """`lacking` are the sonames of the libraries that are absent or too old."""
    apart = f"no known release suits: give {framework.name} an environment of its own, or build it from source"
    fix = other_release(context, kind, framework) or _nvidias_wheels(context, framework, lacking)
    return replace(fix, otherwise=apart) if fix else Fix(apart)


def gpu_build(context: Context, kind: Kind, framework: Framework) -> Fix:
    """In place of a build for the CPU. Nothing is broken, so no plan takes it by itself."""
    torch = known(context.snapshot.torch)
    cuda = ((torch and torch.cuda) or "").partition(".")[0]
    if kind.name != "jax":
        fix = other_release(context, kind, framework)
    elif cuda in _FIRST_JAX_PLUGIN and not is_older(framework.version, _FIRST_JAX_PLUGIN[cuda]):
        pin = f"jax-cuda{cuda}-plugin=={public(framework.version)}"
        fix = Fix("install its plugin for CUDA", (Install((pin,)),))
    else:
        fix = None
    return replace(fix, gives_something_up=True) if fix else Fix(f"install a build of {kind.name} for CUDA {cuda}")


def other_release(context: Context, kind: Kind, framework: Framework) -> Fix | None:
    """Best is one that needs nothing more. Then the nearest, and a newer one before an older."""
    torch, have = known(context.snapshot.torch), release(framework.version)
    rows = {
        pin: row
        for pin, row in context.table("frameworks").items()
        if row["framework"] == kind.name and pin != f"{framework.name}=={framework.version}"
        if _finds_its_libraries(row, framework) and _suits_the_machine(context, row)
    }

    def rank(pin: str) -> tuple[bool, bool, bool, tuple[int, ...]]:
        version = release(pin.partition("==")[2])
        # It may call functions that torch's release of the same libraries lacks.
        is_ahead = bool(torch and torch.cuda and is_older(minor(torch.cuda), rows[pin]["cuda"]))
        distance = version if version >= have else tuple(-part for part in version)
        return bool(_off_path(words(rows[pin]["needs"]), framework)), is_ahead, version < have, distance

    if not rows:
        return None
    pin = min(rows, key=rank)
    name, _, version = pin.partition("==")
    # Two distributions of one framework install the same files, so the old one must go first.
    steps: list[Step] = [Uninstall((framework.name,))] if name != framework.name else []
    steps.append(Install((pin, *(f"{other}=={version}" for other in words(rows[pin].get("released_with"))))))
    if folders := _off_path(words(rows[pin]["needs"]), framework):
        steps += on_the_path(context.snapshot, folders).steps
    return Fix(f"install {name} {version}, which suits this GPU and the CUDA libraries here", tuple(steps))


def on_the_path(snapshot: Snapshot, folders: Iterable[str]) -> Fix:
    value = ":".join(dict.fromkeys(filter(None, (*folders, snapshot.variable("LD_LIBRARY_PATH")))))
    return Fix("put NVIDIA's libraries on the loader's path", (SetVariable("LD_LIBRARY_PATH", value),))


def _off_path(needs: Iterable[str], framework: Framework) -> list[str]:
    return [
        library.folder for library in map(framework.libraries.get, needs) if library and library.reach == "off-path"
    ]


def _finds_its_libraries(row: _Row, framework: Framework) -> bool:
    if not set(words(row["needs"])) <= set(framework.libraries):
        return False
    cudnn = framework.libraries.get(f"libcudnn.so.{row.get('cudnn', '').partition('.')[0]}")
    return not (cudnn and cudnn.version and is_older(cudnn.version, row["cudnn"]))


def _suits_the_machine(context: Context, row: _Row) -> bool:
    machine = machine_of(context.snapshot, "cuda")
    build = Build("", cuda=row["cuda"], archs=expand_archs(words(row["archs"])), pythons=words(row["pythons"]))
    branch = context.matrix.driver_branch(machine.driver) if machine.driver else None
    compiles_its_ptx = branch is None or not is_older(branch.cuda, row["cuda"])
    against = {each.kind for each in objections(replace(build, glibc=row["glibc"]), machine, context.matrix)}
    return machine.platform == "linux-x86_64" and against <= ({"only-ptx"} if compiles_its_ptx else set())


def _nvidias_wheels(context: Context, framework: Framework, lacking: list[str]) -> Fix | None:
    snapshot, python, torch = context.snapshot, known(context.snapshot.python), context.snapshot.distribution("torch")
    cuda = cuda_major(snapshot, framework)
    rows = {
        pin: row
        for pin, row in context.table("cuda-wheels").items()
        if row["cuda"] == cuda and not set(lacking).isdisjoint(words(row["files"]))
    }
    provided = {name for row in rows.values() for name in words(row["files"])}
    install = Install(tuple(rows))
    if not (lacking and python and python.site_packages and provided.issuperset(lacking)):
        return None
    if not all(_will_do(snapshot, framework, *pin) for pin in install.versions.items()):
        return None
    pinned = [row["torch"] for pin, row in rows.items() if torch and torch.requirement_on(pin.partition("==")[0])]
    if pinned and torch and is_older(torch.version, later := max(pinned, key=release)):
        return Fix("install a torch that brings newer libraries", (ChangeTorch(at_least=later),))
    new = [row for row in rows.values() if set(framework.libraries).isdisjoint(words(row["files"]))]
    folders = [*(f"{python.site_packages}/{row['folder']}" for row in new), *_off_path(framework.needs, framework)]
    path = on_the_path(snapshot, folders).steps if folders else ()
    return Fix("install NVIDIA's wheels of the libraries that it needs", (install, *path))


def _will_do(snapshot: Snapshot, framework: Framework, name: str, version: str) -> bool:
    """Whether the wheel is new enough, and would overwrite no other major release, which torch may need."""
    if name.startswith("nvidia-cudnn") and is_older(version, framework.cudnn_floor or "0"):
        return False
    if installed := snapshot.distribution(name):
        return release(installed.version)[:1] == release(version)[:1] and is_older(installed.version, version)
    packages, shared = known(snapshot.packages), catalogue.files_shared_by(name)
    return not (
        packages and shared and any(catalogue.files_shared_by(d.name) == shared for d in packages.distributions)
    )


def cuda_major(snapshot: Snapshot, framework: Framework) -> str:
    cudas = (code.cuda for code in known(snapshot.gpu_code) or () if code.name == framework.name)
    return (next(cudas, None) or "").partition(".")[0]
