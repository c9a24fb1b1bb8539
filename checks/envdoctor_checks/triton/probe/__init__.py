"""What the installed files say about Triton, which is never imported for it."""

import os
import re
from dataclasses import replace

from envdoctor.sdk.facts import OLDEST_CAPABILITY as OLDEST_CAPABILITY
from envdoctor.sdk.facts import TRITON_DISTRIBUTIONS as TRITON_DISTRIBUTIONS
from envdoctor.sdk.facts import Gpu as Gpu
from envdoctor.sdk.facts import Triton, Unknown, known
from envdoctor.sdk.facts import without_spare_integrated as without_spare_integrated
from envdoctor.sdk.probing import Examination, Probe, facts_probe
from envdoctor.sdk.probing import probe as probe
from envdoctor.sdk.probing import probe_nvidia as probe_nvidia
from envdoctor.sdk.probing import probe_packages as probe_packages
from envdoctor.sdk.probing import probe_torch as probe_torch
from envdoctor.sdk.versions import BACKENDS as BACKENDS
from envdoctor.sdk.versions import sm_number
from envdoctor_checks.triton.probe.architectures import judged_architectures, triton_distributions
from envdoctor_checks.triton.probe.launcher import find_launcher_tools
from envdoctor_checks.triton.probe.routes import find_routes, ptxas_after_activation
from envdoctor_checks.triton.probe.source import read_backend

probe_triton: Probe[Triton | None] = facts_probe("triton")


def describe(examination: Examination) -> Triton | None:
    distributions = triton_distributions(examination)
    versions = list(distributions.values())
    folder = examination.python.modules.get("triton")
    declared = declared_version(examination)
    if folder is None or declared is None:
        unreadable = Unknown("`import triton` does not lead to Triton's files")
        return Triton(versions[0], None, tuple(distributions), None, unreadable, unreadable) if versions else None
    version = versions[0] if len(versions) == 1 else declared
    triton = Triton(version, folder, tuple(distributions), routes=(), tools=find_launcher_tools(examination, folder))
    capabilities = [number for arch in judged_architectures(examination) if (number := sm_number(arch))]
    if not capabilities:
        return triton
    backend = read_backend(examination.host, folder)
    if backend is None:
        return replace(triton, routes=Unknown("this Triton has no NVIDIA backend of a familiar layout"))
    mapping, routes = find_routes(examination, folder, backend, capabilities)
    return replace(triton, mapping=mapping, routes=routes)


def as_if_activated(examination: Examination) -> dict[str, str]:
    """The variables that give a test kernel the ptxas that was judged, where that is not on PATH yet."""
    triton = known(examination.result(probe_triton)) if ptxas_after_activation(examination) else None
    routes = (known(triton.routes) if triton else None) or ()
    return {route.variable: route.used.path for route in routes if route.used and route.used.origin == "activation"}


def declared_version(examination: Examination) -> str | None:
    """`triton.__version__`. None where the module is absent, or is only a folder or a script of that name."""
    folder = examination.python.modules.get("triton")
    text = examination.host.read_text(os.path.join(folder, "__init__.py")) if folder else None
    found = re.search(r"""^__version__ *= *['"]([^'"\n]{1,80})""", text or "", re.MULTILINE)
    return found[1] if found else None
