"""torch_xla against torch and libtpu."""

from collections.abc import Iterator

from envdoctor.sdk.checking import ChangeTorch, Context, Finding, Fix, Install, MatchTorch, Step, check
from envdoctor.sdk.facts import Distribution, Torch, known
from envdoctor.sdk.tables import Matrix
from envdoctor.sdk.versions import is_official, minor, public
from envdoctor_checks.xla.facts import Xla, drives_another_chip


def libtpu_pin(matrix: Matrix, xla_version: str) -> str | None:
    return matrix.rows("libtpu").get(minor(xla_version), {}).get("libtpu")


@check(
    "xla-version-mismatch",
    what="torch_xla, torch and libtpu are not of matching releases.",
    why="torch_xla needs the torch of its own minor version but does not say so. jax can bring another libtpu.",
    fix="Install torch_xla[tpu] and torch of the same minor version.",
    sources=("https://github.com/pytorch/xla/issues/6949",),
    outranks=("extension-abi", "requirement-unmet"),
)
def xla_version_mismatch(context: Context) -> Iterator[Finding]:
    package, torch = context.snapshot.distribution("torch-xla"), known(context.snapshot.torch)
    if package is None or drives_another_chip(known(context.snapshot.packages)):
        return
    if finding := (torch and _other_torch(context, package, torch)) or _other_libtpu(context, package):
        yield finding


def _other_torch(context: Context, package: Distribution, torch: Torch) -> Finding | None:
    extensions = known(context.snapshot.extensions)
    read = extensions.packages if extensions else ()
    fault = next((each.unlinkable for each in read if each.name == package.name), None)
    wanted = minor(package.version)
    differs = wanted != minor(torch.version)
    released = not package.editable and _is_released(package.version) and _is_released(torch.version)
    if not (fault or (differs and released)):
        return None
    if differs:
        evidence = f"{package} needs torch {wanted}, but torch is {torch.version}; it does not tell the installer so"
        fixes = [_match_torch(context, torch), _move_torch(wanted)]
    elif fault and fault.difference == "cxx11-abi":
        evidence = f"{package} and torch {torch.version} were compiled with different C++ ABIs"
        fixes = [Fix("install both from PyPI, or torch_xla's +cxx11 build beside a torch of that ABI")]
    else:
        evidence = f"{package} was compiled against another build of torch than {torch.version}"
        fixes = [_match_torch(context, torch), Fix("install nightlies of torch and torch_xla from the same day")]
    return Finding(
        "xla-version-mismatch",
        "error",
        "inspected" if package.metadata else "documented",
        f"torch_xla cannot be imported: it is built for {f'torch {wanted}' if differs else 'another torch'}",
        (evidence,),
        tuple(fixes),
        blocks=("import", "device"),
        subjects=("torch-xla",),
        predicts=("import:torch-xla", "xla-*"),
    )


def _match_torch(context: Context, torch: Torch) -> Fix:
    pin = libtpu_pin(context.matrix, torch.version) if context.snapshot.distribution("libtpu") else None
    steps: tuple[Step, ...] = (MatchTorch("torch-xla"), *([Install((f"libtpu=={pin}",))] if pin else []))
    return Fix(f"install the torch_xla that is made for torch {torch.version}", steps)


def _move_torch(wanted: str) -> Fix:
    return Fix("move to the torch that torch_xla is built for", (ChangeTorch(within=f"=={wanted}.*"),))


def _other_libtpu(context: Context, package: Distribution) -> Finding | None:
    snapshot = context.snapshot
    libtpu, xla, gpus = snapshot.distribution("libtpu"), known(snapshot.facts(Xla)), known(snapshot.gpus)
    pin = libtpu_pin(context.matrix, package.version) if _is_released(package.version) else None
    is_used = not (xla and xla.own_libtpu) and (not xla or any(gpu.vendor == "google" for gpu in gpus or ()))
    if not (libtpu and pin and is_used) or public(libtpu.version) == pin:
        return None
    jax = snapshot.distribution("jax")
    return Finding(
        "xla-version-mismatch",
        "warning",
        "documented",
        "torch_xla may fail to start the TPU: libtpu is not the release that it was built for",
        (f"{package} pins libtpu {pin}, but {libtpu} is installed", *[f"{jax} may have brought it"] * bool(jax)),
        (Fix("install the libtpu that torch_xla pins", (Install((f"libtpu=={pin}",)),)),),
        subjects=("libtpu",),
        predicts=("xla-*:xla:TPU",),
    )


def _is_released(version: str) -> bool:
    return is_official(version.removesuffix("+cxx11").removesuffix("+libtpu"))
