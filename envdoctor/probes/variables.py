"""Environment variables, from the packs' allow-lists, so that no secret ever enters a snapshot."""

from envdoctor import catalogue
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination


def is_allowed(name: str) -> bool:
    return catalogue.matches("variables", name)


@probe("variables")
def probe_variables(examination: Examination) -> dict[str, str]:
    return {name: value for name, value in sorted(examination.host.environ.items()) if is_allowed(name)}
