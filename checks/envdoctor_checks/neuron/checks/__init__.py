"""The checks of AWS Neuron."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, check
from envdoctor.sdk.facts import Snapshot as Snapshot
from envdoctor.sdk.facts import known as known
from envdoctor_checks.neuron.checks.driver import neuron_driver
from envdoctor_checks.neuron.checks.releases import NATIVE_SOURCE
from envdoctor_checks.neuron.checks.stacks import neuron_placeholder, neuron_wrong_chip
from envdoctor_checks.neuron.checks.versions import neuron_version_mismatch
from envdoctor_checks.neuron.facts import FELL_BACK


@check(
    "neuron-cpu-fallback",
    what="Some operators of the smoke test ran on the CPU instead of the Neuron chip.",
    why="Results are right, but each such operator copies its tensors to the host and back.",
    fix="Nothing, unless your model spends its time in these operators.",
    sources=(NATIVE_SOURCE,),
)
def neuron_cpu_fallback(context: Context) -> Iterator[Finding]:
    lists = (result.detail.partition(FELL_BACK)[2] for result in context.snapshot.ran if result.subject == "neuron")
    if operators := sorted({name for names in lists if names for name in names.split(", ")}):
        title = "the chip works, but some operators fall back to the CPU"
        yield Finding("neuron-cpu-fallback", "info", "observed", title, (", ".join(operators),))


CHECKS = (neuron_placeholder, neuron_wrong_chip, neuron_version_mismatch, neuron_driver, neuron_cpu_fallback)
