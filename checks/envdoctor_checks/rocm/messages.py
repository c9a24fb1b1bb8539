"""Error messages on AMD's GPUs: which target failed, and what gives it code."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Fix, SetVariable, by_hand
from envdoctor.sdk.facts import Gpu, known
from envdoctor.sdk.messages import advice_for
from envdoctor_checks.messages.checks.reading import Reading, saw, values
from envdoctor_checks.rocm.builds import stand_in
from envdoctor_checks.rocm.facts import OVERRIDE, overridden_target, override_for


def narrow(context: Context, reading: Reading) -> Reading:
    if "rocm-igpu" not in reading.causes:
        return reading
    snapshot, gpus = context.snapshot, context.snapshot.gpus_of("amd")
    for gpu in gpus:
        # rocminfo reports the override's target beside the GPU's real name.
        families = {model.arch[:-1] for model in context.matrix.find_gpus(gpu.name)}
        if gpu.arch and families and gpu.arch[:-1] not in families:
            return reading.means(f"{gpu.name} is made to pass for {gpu.arch}", "rocm-gfx-override")
    targets = {*values(snapshot, "gfx"), *(gpu.arch for gpu in gpus if gpu.arch)}
    integrated, failed = {each for each in targets if Gpu(each, "amd", each).is_incidental}, reading.value("gfx")
    if integrated and (targets - integrated or saw(snapshot, "amd-named")) and failed in ("", *integrated):
        return reading.means(f"work went to the integrated GPU ({min(integrated)})", "rocm-igpu", *reading.causes[:1])
    if not failed and len(targets) < 2 and saw(snapshot, "amd-named") and saw(snapshot, "amd-integrated-named"):
        return reading.means("work may have gone to the integrated GPU", "rocm-igpu", *reading.causes[:1])
    override = snapshot.variable(OVERRIDE) or next(iter(values(snapshot, "override")), None)
    is_crash = reading.signature in ("segfault", "memory-fault")
    if override is None:
        return reading.dismissed() if is_crash else reading
    pretended = overridden_target(override)
    is_unfit = pretended is None or pretended == failed or any(target[:-1] != pretended[:-1] for target in targets)
    return reading.preferring("rocm-gfx-override") if is_unfit or is_crash else reading


def _gfx(context: Context, reading: Reading) -> Iterator[Fix]:
    targets = [reading.value("gfx"), *(gpu.arch or "" for gpu in known(context.snapshot.gpus) or ())]
    others = (stand_in(context.matrix, target) for target in targets + values(context.snapshot, "gfx"))
    in_wheels = {arch for build in context.matrix.torch_builds() for arch in build.archs}
    if nearest := next((other for other in others if other in in_wheels), None):
        yield Fix("use the code for the nearest target", (SetVariable(OVERRIDE, override_for(nearest)),))
    if target := next((target for target in targets if target in in_wheels), None):
        summary = f"install a build of torch that has code for {target}; this gives the pins"
        yield by_hand(summary, f"envdoctor recommend --target-gpu {target}")
    else:
        yield advice_for("rocm-gfx-unsupported")


REMEDIES = {"rocm-gfx-unsupported": _gfx}
