"""An integrated GPU in the way of a discrete one."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, check
from envdoctor.sdk.facts import Gpu, Snapshot, known
from envdoctor_checks.common.devices import as_risk, names
from envdoctor_checks.rocm.checks.kernels import Kernels, amd_gpus, fault, rocm_torch, use_only
from envdoctor_checks.rocm.checks.override import is_harmful, reported_target


def hidden_cards(snapshot: Snapshot) -> list[Gpu]:
    """The discrete GPUs, where a variable leaves only an integrated one visible."""
    if snapshot.target or not all(gpu.is_integrated for gpu in amd_gpus(snapshot)):
        return []
    return [gpu for gpu in known(snapshot.host_gpus) or () if gpu.vendor == "amd" and not gpu.is_integrated]


@check(
    "rocm-igpu",
    what="An integrated AMD GPU comes before the discrete one, or is visible beside it without kernels.",
    why="Work goes to the first GPU, and most builds have no kernels for an integrated one.",
    fix="Hide the integrated GPU: set ROCR_VISIBLE_DEVICES to the discrete GPU's index.",
    sources=("https://github.com/ROCm/TheRock/issues/3392",),
)
def rocm_igpu(context: Context) -> Iterator[Finding]:
    snapshot, torch = context.snapshot, rocm_torch(context.snapshot)
    gpus, hidden = amd_gpus(snapshot), hidden_cards(snapshot)
    integrated = next((gpu for gpu in gpus if gpu.is_integrated), None)
    cards = hidden or [gpu for gpu in gpus if not gpu.is_integrated]
    if snapshot.target or not (torch and integrated and cards):
        return
    kernels, place = Kernels(context, torch), gpus.index(integrated)
    lacks_code = bool(kernels.lack(reported_target(snapshot, integrated) or integrated.arch or ""))
    unusable = lacks_code or is_harmful(kernels, integrated)
    if not unusable and (place or hidden):
        return
    evidence = [f"{integrated} is cuda:{place}, and {names(cards)} is {'hidden' if hidden else 'beside it'}"]
    evidence += [f"torch {torch.version} has no kernels that run on {integrated.arch}"] if unusable else []
    title = "a program that uses every GPU will fail" if place else "work goes to the integrated GPU"
    firmware = Fix("if hiding it does not suffice, turn the integrated GPU off in the firmware")
    finding = fault(snapshot, "rocm-igpu", title + (", and fails" if unusable and not place else ""), evidence)
    finding = replace(finding, fixes=(use_only(snapshot, cards), firmware))
    if not unusable:
        yield replace(as_risk(finding), explains=())
    else:
        yield as_risk(finding) if place else finding
