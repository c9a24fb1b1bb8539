"""A torch for one GPU, replaced by a build that cannot use it."""

from envdoctor.sdk.checking import Fix, Install
from envdoctor.sdk.facts import InstallFailure, Snapshot, known
from envdoctor.sdk.versions import BACKENDS, Backend, variant_of
from envdoctor_checks.installs.checks.account import Account
from envdoctor_checks.messages.checks.fitting import JETPACK


def account(snapshot: Snapshot, failure: InstallFailure) -> Account | None:
    system, old, new = known(snapshot.system), failure.wanted, failure.offered
    was, now = variant_of(old), variant_of(new)
    is_jetsons = bool(system and system.jetson and ".nv" in old)
    on_pypi: Backend = "cuda" if not system or system.platform == "linux-x86_64" else "cpu"
    before: Backend = "cuda" if is_jetsons else was.backend if was else "cpu"
    after = now.backend if now else on_pypi
    if before in ("cpu", after) or ("+" in new and not now):
        return None
    fix = JETPACK
    if was and not is_jetsons:
        index = f"nightly/{was.name}" if ".dev" in old else was.name
        steps = (Install((f"torch=={old}",), index),) if old.endswith(was.name) else ()
        fix = Fix("put the earlier torch back, with its companions, and pin it for later installs", steps)
    installed = new if now else f"{new}, which is PyPI's build"
    replacement = "the CPU" if after == "cpu" else BACKENDS[after].title
    return Account(
        "torch-cpu-build" if after == "cpu" else "torch-wrong-vendor",
        f"the install replaced a torch for {BACKENDS[before].title} with one for {replacement}",
        (f"{failure.tool} removed torch {old} and installed {installed}",),
        (fix,),
        is_doubtful=True,
    )
