"""One package beside torch: which of its libraries matter, and whether they load."""

import contextlib
import os
import re
from collections.abc import Callable

from envdoctor.binaries.reading import BinaryError
from envdoctor.frozen import frozen
from envdoctor.model.extensions import AbsentFfmpeg, Extension
from envdoctor.model.runtime import Torch
from envdoctor.probes.extensions.discovery import Linked
from envdoctor.probes.extensions.statements import BuildStatements, survives_a_failed_load
from envdoctor.probes.loading.linking import TORCH_CXX_SYMBOL, LinkVerdict, Loader, Provider, backend_of

# The libraries that a package cannot do without, by the names that torch's own packages made customary.
_MAIN = re.compile(r"(_C|_C_stable|_ext|_XLAC|(lib|_)torch(audio|text)|libtorchcodec(_core|_decoder|_image)?\d*)\.")
# These only warn when their main library fails, and then are of no use.
_USELESS_WITHOUT = ("torchvision", "xformers")
_FFMPEG_LIBRARY = re.compile(r"(?:lib)?(?:av|sw)[a-z]+(?:\.so|-\d+\.dll)")
_REGISTERS_KERNELS = re.compile(r"_ZN5torch7Library|\?.*Library@torch@@")


@frozen
class ExaminedPackage:
    extension: Extension
    # Of a library that the package needs, and that fails for a reason other than torch.
    failure: LinkVerdict | None = None
    ffmpeg: AbsentFfmpeg | None = None


def examine(
    package: Linked, said: BuildStatements, loader: Loader, torch: Torch, installed: Provider
) -> ExaminedPackage:
    """`installed` finds a library by name in any distribution."""
    main = [path for path in package.libraries if _MAIN.match(os.path.basename(path))]
    siblings = {os.path.basename(path): path for path in package.shipped}
    # An unfamiliar package may well preload what it needs from another. torch's own do not.
    familiar = package.record.name in (*_USELESS_WITHOUT, "torchaudio", "torchcodec")

    def judge(path: str) -> LinkVerdict:
        return loader.judge(path, torch, lambda name: siblings.get(name) or (None if familiar else installed(name)))

    paths = main or list(package.libraries)
    families = _families(paths)
    failed = [verdicts for family in families if (verdicts := _unless_one_loads(family, judge))]
    backend, cuda = backend_of([name for file in package.libraries.values() for name in file.needed])
    tagged_backend, tagged_cuda = said.build()
    # Without a main library, only the failure of all proves anything, unless the version itself names the variant.
    essential = bool(main) or len(failed) == len(families) or tagged_backend not in (None, torch.backend, "cpu")
    unlinkable = next((verdicts[0].unlinkable for verdicts in failed if _is_torchs_fault(verdicts, essential)), None)
    symbols = _symbols(package, paths)
    optional = not familiar and ((bool(failed) and not essential) or survives_a_failed_load(said.source("__init__.py")))
    extension = Extension(
        package.record.name,
        unlinkable,
        said.built_for(),
        backend,
        (tagged_cuda or cuda) if backend == "cuda" else None,
        said.cuda_check(),
        stable_abi=not any(map(TORCH_CXX_SYMBOL.match, symbols)),
        registers_kernels=any(map(_REGISTERS_KERNELS.match, symbols)),
        optional=optional,
    )
    if unlinkable or optional or not failed:
        return ExaminedPackage(extension)
    return _other_failure(extension, failed[0], said, familiar=familiar)


def _families(paths: list[str]) -> list[list[str]]:
    """Names that differ only in their digits are alternatives: one for each FFmpeg, CUDA or torch. Newest first."""
    families: dict[str, list[str]] = {}
    for path in sorted(paths, reverse=True):
        families.setdefault(re.sub(r"\d+", "", path), []).append(path)
    return list(families.values())


def _unless_one_loads(paths: list[str], judge: Callable[[str], LinkVerdict]) -> list[LinkVerdict]:
    verdicts = []
    for path in paths:
        verdicts.append(judge(path))
        if verdicts[-1].loads:
            return []
    return verdicts


def _is_torchs_fault(verdicts: list[LinkVerdict], essential: bool) -> bool:
    """A library for another variant may be a spare that the package never loads."""
    return all(each.unlinkable and (essential or each.unlinkable.difference != "variant") for each in verdicts)


def _symbols(package: Linked, paths: list[str]) -> set[str]:
    symbols: set[str] = set()
    for path in paths:
        with contextlib.suppress(BinaryError):
            symbols.update(package.libraries[path].undefined_names())
    return symbols


def _other_failure(
    extension: Extension, verdicts: list[LinkVerdict], said: BuildStatements, *, familiar: bool
) -> ExaminedPackage:
    nearest = [verdict for verdict in verdicts if not verdict.unlinkable and not _absent_ffmpeg(verdict)]
    if extension.name == "torchcodec" and not nearest:
        releases = tuple(
            number for each in reversed(verdicts) for number in re.findall(r"(\d+)\.(?:so|dll)$", each.library)
        )
        missing = next(filter(None, map(_absent_ffmpeg, verdicts)), "")
        needed = "_FFMPEG_AVAILABLE" not in said.source("_core/ops.py")
        return ExaminedPackage(extension, ffmpeg=AbsentFfmpeg(releases, missing, needed) if releases else None)
    failure = next(each for each in (*nearest, *verdicts) if not each.unlinkable)
    # A library that the package loads globally beforehand could define them.
    unsure = not all(fault.name for fault in failure.faults)
    return ExaminedPackage(extension, None if unsure and not familiar else failure)


def _absent_ffmpeg(verdict: LinkVerdict) -> str | None:
    absent = (fault.name for fault in verdict.faults if fault.kind == "not-found")
    return next(filter(_FFMPEG_LIBRARY.match, absent), None)
