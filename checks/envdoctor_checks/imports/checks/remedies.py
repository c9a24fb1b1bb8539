"""What repairs a failed import. No version is named that the metadata or the tables do not give."""

from collections.abc import Iterator

from envdoctor.sdk.checking import ChangeTorch, Context, Fix, Install, MatchTorch, Rename, Search
from envdoctor.sdk.facts import Blame, ImportFailure, Snapshot, Unmet
from envdoctor.sdk.versions import release
from envdoctor_checks.common.system_packages import library_hint
from envdoctor_checks.imports.checks.wording import python_label
from envdoctor_checks.packages.checks.common import reinstall
from envdoctor_checks.torch.checks.numpy_abi import numpy_fixes

_SEARCH = Fix("let envdoctor find the smallest change that works, in a scratch copy", (Search(),))


def fixes_for(context: Context, failure: ImportFailure) -> tuple[Fix, ...]:
    snapshot, blame = context.snapshot, failure.blame
    provider = snapshot.distribution(blame.provider or "")
    match blame.fault:
        case "damaged" if provider:
            return (Fix(f"reinstall {provider}", (reinstall(snapshot, provider.name, provider.version),)),)
        case "shadowed":
            stem = blame.file.removesuffix(".py")
            rename = Rename(blame.file, f"{stem}_local{blame.file[len(stem) :]}")
            return (Fix("rename it, and change what imports it by that name", (rename,)),)
        case "absent" if blame.provider and blame.provider in context.matrix.package_names():
            summary = f"install the {blame.provider} that is made for this torch"
            return (Fix(summary, (MatchTorch(blame.provider),), otherwise=summary),)
        case "library":
            return (library_hint(snapshot, blame.name),)
        case "numpy-abi" if provider and release(provider.version) >= (2,):
            return (_SEARCH, *numpy_fixes([blame.asker or failure.module], snapshot))
        case "crash" | "unknown" | "needs-gpu" if not blame.unmet:
            return (Fix(f'see the whole failure: python -X faulthandler -c "{failure.statement}"'),)
    can_be_found = blame.provider is not None or (blame.fault != "absent" and blame.asker and blame.module[:1] != "_")
    search = [_SEARCH] if can_be_found else []
    return (*(_meeting(snapshot, blame.unmet) if blame.unmet else ()), *search, *_moves(snapshot, blame))


def _meeting(snapshot: Snapshot, unmet: Unmet) -> Iterator[Fix]:
    holder = snapshot.distribution(unmet.holder)
    if unmet.name == "torch":
        summary = f"install the release of {unmet.holder} that is made for this torch"
        yield Fix(summary, (MatchTorch(unmet.holder),), otherwise=summary)
        yield Fix(f"move to the torch that {unmet.holder} requires", (ChangeTorch(within=unmet.specifier),))
    elif holder and not holder.editable:
        # Asked for a version that it has already, the installer brings in whatever that requires.
        summary = f"let the installer bring in the {unmet.name} that {unmet.holder} requires"
        yield Fix(summary, (Install((f"{holder.name}=={holder.version}",)),))
    else:
        yield Fix(f"install {unmet.name}{unmet.specifier}")


def _moves(snapshot: Snapshot, blame: Blame) -> Iterator[Fix]:
    asker, provider = blame.asker, blame.provider
    if blame.fault == "absent":
        if not blame.unmet:
            yield Fix(f"install {provider or f'the distribution that provides {blame.module}'}")
    elif blame.fault == "python" and blame.module.startswith("_"):
        yield Fix("use a Python that was built with it, as those of uv, conda and the system are")
    elif blame.fault == "python":
        yield Fix(
            f"use a release of {asker or 'the program'} that is made for {python_label(snapshot)}, or another Python"
        )
    elif asker is None:
        yield Fix(f"install the release of {provider} that the program was written for, or change the program")
    elif provider in (None, asker):
        yield Fix(f"install another release of {asker}, or the releases of its dependencies that it was made for")
    elif provider == "torch":
        if not blame.unmet:
            yield Fix(f"install a release of {asker} that is made for this torch")
    else:
        yield Fix(f"install a release of {asker} that works with this {provider}, or the {provider} that it expects")
