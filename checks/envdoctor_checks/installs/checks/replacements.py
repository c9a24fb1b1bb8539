"""A torch for one GPU, replaced by a build that cannot use it."""

import re

from envdoctor.sdk.checking import Fix, Install
from envdoctor.sdk.facts import InstallFailure, Snapshot, known
from envdoctor_checks.installs.checks.account import Account
from envdoctor_checks.messages.checks.advice import JETPACK

_BUILD = re.compile(r"(cu|rocm|xpu|cpu)[\d.]*")
_NAMES = {"cu": "CUDA", "rocm": "ROCm", "xpu": "Intel GPUs", "cpu": "the CPU"}


def account(snapshot: Snapshot, failure: InstallFailure) -> Account | None:
    system, old, new = known(snapshot.system), failure.wanted, failure.offered
    was, now = (_BUILD.match(version.partition("+")[2]) for version in (old, new))
    is_jetsons = bool(system and system.jetson and ".nv" in old)
    on_pypi = "cu" if not system or system.platform == "linux-x86_64" else "cpu"
    before, after = "cu" if is_jetsons else was and was[1], now[1] if now else on_pypi
    if before in (None, "cpu", after) or ("+" in new and not now):
        return None
    assert before
    fix = JETPACK
    if was and not is_jetsons:
        is_on_the_index = old.endswith(was[0])
        variant = f"nightly/{was[0]}" if ".dev" in old else was[0]
        steps = (Install((f"torch=={old}",), variant),) if is_on_the_index else ()
        fix = Fix("put the earlier torch back, with its companions, and pin it for later installs", steps)
    installed = new if now else f"{new}, which is PyPI's build"
    return Account(
        "torch-cpu-build" if after == "cpu" else "torch-wrong-vendor",
        f"the install replaced a torch for {_NAMES[before]} with one for {_NAMES[after]}",
        (f"{failure.tool} removed torch {old} and installed {installed}",),
        (fix,),
        is_doubtful=True,
    )
