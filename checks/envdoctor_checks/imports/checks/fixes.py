"""What repairs a failed import. No version is named that the metadata, the tables or the error do not give."""

import re
from collections.abc import Iterator

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Fix,
    Install,
    MatchTorch,
    Rename,
    Search,
    by_hand,
)
from envdoctor.sdk.facts import Blame, ImportFailure, Snapshot, Unmet, added_in
from envdoctor.sdk.messages import advice_for
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import release
from envdoctor_checks.common.system_packages import library_hint
from envdoctor_checks.messages.checks.reading import Reading, python_label
from envdoctor_checks.messages.checks.remedies import match_torch, remedies, upgrade_torch
from envdoctor_checks.packages.checks.common import reinstall
from envdoctor_checks.torch.checks.numpy_abi import numpy_fixes

BETWEEN_RELEASES = ("name", "module", "call", "version")
_SEARCH = Fix("let envdoctor find the smallest change that works, in a scratch copy", (Search(),))
_LAST_WITH_PKG_RESOURCES = "setuptools==80.9.0"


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
            return (match_torch(blame.provider),)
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
        python = python_label(snapshot)
        yield Fix(f"use a release of {asker or 'the program'} that is made for {python}, or another Python")
    elif asker is None:
        yield Fix(f"install the release of {provider} that the program was written for, or change the program")
    elif provider in (None, asker):
        yield Fix(f"install another release of {asker}, or the releases of its dependencies that it was made for")
    elif provider == "torch":
        if not blame.unmet:
            yield Fix(f"install a release of {asker} that is made for this torch")
    else:
        yield Fix(f"install a release of {asker} that works with this {provider}, or the {provider} that it expects")


def package_to_move(blame: Blame) -> str | None:
    """torch stays, and its users are fitted to it."""
    return blame.asker if blame.provider in (None, "torch") else blame.provider


def fixes_from_log(context: Context, failure: ImportFailure, id: str) -> tuple[Fix, ...]:
    snapshot, blame = context.snapshot, failure.blame
    if id == "extension-abi" and blame.fault != "link":
        return (Fix(f"build and install {blame.provider}, and start Python outside its source folder"),)
    if id == "install-damaged":
        return (*remedies(context, Reading.about(id, blame.provider or blame.asker)), _search(failure))
    if id in catalogue.mismatches():
        return remedies(context, Reading.about(id, package_to_move(blame)))
    if blame.fault == "absent":
        return (_install(snapshot, blame),)
    if blame.fault == "shadowed":
        return (Fix("rename it, and change what imports it by that name, or start Python in another folder"),)
    # A plain `fix --trial` searches for what the import check finds, which need not be this.
    usual = tuple(fix for fix in fixes_for(context, failure) if Search() not in fix.steps)
    if blame.fault == "python" and blame.module.startswith("distutils"):
        return (Fix("install setuptools, which brings a distutils", (Install((_LAST_WITH_PKG_RESOURCES,)),)), *usual)
    if blame.fault not in BETWEEN_RELEASES:
        return usual
    if blame.unmet and snapshot.distribution(blame.unmet.holder):
        return (*usual[:1], _search(failure))
    pins = tuple(_pins(snapshot, blame))
    return (*pins, _search(failure)) if pins else (_search(failure), *usual)


def _pins(snapshot: Snapshot, blame: Blame) -> Iterator[Fix]:
    asker, provider = blame.asker or "the program", blame.provider
    specifier = blame.unmet.specifier if blame.unmet else blame.specifier
    floor = re.search(r"(?:>=|==|~=)(\d[\d.]*\d)(?![.*])", specifier)
    if provider == "torch" and (least := added_in(blame.module, blame.name) or (floor and floor[1])):
        yield upgrade_torch(snapshot, least)
    elif blame.module == "pkg_resources":
        yield Fix("install a setuptools that still has pkg_resources", (Install((_LAST_WITH_PKG_RESOURCES,)),))
    elif specifier:
        steps = (Install((f"{provider}=={floor[1]}",)),) if floor else ()
        yield Fix(f"install {provider}{specifier}, as {asker} asks", steps)
    elif blame.fault == "version" and provider == blame.asker:
        yield by_hand(f"upgrade {provider}", f"python -m pip install --upgrade {provider}")


def _search(failure: ImportFailure) -> Fix:
    """The text does not say which release has the name. Only trying them does."""
    if not failure.statement:
        return advice_for("package-mismatch")
    # Cut by its length: a pasted name is trusted only if the command is the same once all spaces are replaced.
    command = f"envdoctor fix --trial --import {failure.statement[len('import ') :]}"
    return by_hand("in that environment, search for the versions that work, and prove them", command)


def _install(snapshot: Snapshot, blame: Blame) -> Fix:
    provider = blame.provider
    if provider is None:
        top = blame.module.partition(".")[0]
        return Fix(f"install what provides {top}, as the project's instructions say: PyPI's {top} may be another thing")
    if listed := snapshot.distribution(provider):
        summary = f"{listed} is listed, so run the program with that Python; if it is the same one, reinstall it"
        return Fix(summary, (Install((f"{listed.name}=={listed.version}",), reinstall=True),))
    installer = "uv pip" if snapshot.known_python.made_by_uv else "python -m pip"
    return by_hand(f"install {provider}, with the Python that fails", f"{installer} install {provider}")
