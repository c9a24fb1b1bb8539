"""What checks of packages share: whom a fault hurts, and how a package is put back."""

from collections.abc import Collection, Iterable

from envdoctor.sdk.checking import CAPABILITIES, Capability, Install, Rebuild, Step
from envdoctor.sdk.facts import Distribution, LoadFault, Snapshot, known
from envdoctor.sdk.versions import VENDOR_TRITONS, canonical_name, public, release, satisfies, variant_of

# What other checks make of the same fault.
SYMPTOMS = (
    "library-missing",
    "library-shadowed",
    "requirement-unmet",
    "torch-companion-mismatch",
    "extension-abi",
    "numpy-abi",
    "torch-missing",
    "triton-torch-mismatch",
    "triton-missing",
)
_FROM_TORCH_INDEX = ("torch", "torchvision", "torchaudio", "torchcodec", "torchao", "xformers")
# Its wheel has binaries for CUDA 11, 12 and 13, and takes the nearest of the same major.
_BITSANDBYTES, _ITS_CUDAS, _ITS_TORCH = "0.50.2", (11, 12, 13), ">=2.4,<3"


def requirers(snapshot: Snapshot, name: str) -> list[Distribution]:
    """Those that require it, torch first."""
    packages = known(snapshot.packages)
    found = packages.requiring(name) if packages else []
    return sorted(found, key=lambda each: each.name != "torch")


def torch_import_faults(snapshot: Snapshot) -> list[LoadFault]:
    loading = known(snapshot.loading)
    return [fault for fault in loading.faults if (fault.package, fault.stage) == ("torch", "import")] if loading else []


def blocked_by(modules: Collection[str]) -> tuple[Capability, ...]:
    """What is lost when these modules cannot be used."""
    if "torch" in modules:
        return CAPABILITIES
    return ("compile",) if "triton" in modules else ("device",) if "nvidia" in modules else ("import",)


def tests_of(modules: Iterable[str]) -> tuple[str, ...]:
    """The smoke tests that exercise these modules."""
    own = {
        "torch": ("import:*", "op:*", "load:*", "numpy:*", "*:cpu", "backends:*", "torch-compile:*"),
        "triton": ("import:triton", "triton-*", "torch-compile:cuda*"),
        "numpy": ("numpy:*", "import:*"),
    }
    return tuple(dict.fromkeys(test for module in modules for test in own.get(module, (f"*:{module}",))))


def subjects_of(names: Iterable[str], modules: Iterable[str]) -> tuple[str, ...]:
    """Other checks say `triton` whichever distribution provides it."""
    return tuple(dict.fromkeys((*names, *(canonical_name(module) for module in modules if module != "nvidia"))))


def reinstall(snapshot: Snapshot, name: str, version: str) -> Step:
    torch = known(snapshot.torch)
    local = version.partition("+")[2]
    variant = None
    if name in VENDOR_TRITONS:
        variant = torch.variant if torch else None
    elif name in _FROM_TORCH_INDEX and local:
        if not variant_of(version):
            return Rebuild(name, public(version))
        variant = local
    if variant and ".dev" in (torch.version if torch else version):
        variant = f"nightly/{variant}"
    return Install((f"{name}=={version}",), variant, reinstall=True)


def bitsandbytes_upgrade(snapshot: Snapshot) -> Install | None:
    """To a release that suits this torch, if that is newer than the installed one."""
    package, torch = snapshot.distribution("bitsandbytes"), known(snapshot.torch)
    if not (package and torch) or release(package.version) >= release(_BITSANDBYTES):
        return None
    suits = satisfies(torch.version, _ITS_TORCH) and all(major in _ITS_CUDAS for major in release(torch.cuda)[:1])
    return Install((f"bitsandbytes=={_BITSANDBYTES}",)) if suits else None
