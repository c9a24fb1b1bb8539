"""Questions to one ptxas."""

import os
import re

from envdoctor.sdk.facts import PtxasOrigin, PtxasTrial, PtxasVerdict, Unknown, frozen
from envdoctor.sdk.probing import Examination, Host
from envdoctor_checks.triton.probe.mapping import Answers

# No ptxas has this version, so it answers with its newest.
_IMPOSSIBLE_VERSION = "99.9"
_REFUSAL = re.compile(r"(?:fatal|error) *: *(.*(?:\.version|'gpu-name').*)")


@frozen
class Ptxas:
    path: str
    origin: PtxasOrigin
    # None when it could not be run; `failure` then says why.
    release: str | None
    failure: str | None = None
    timed_out: bool = False


def identify(host: Host, path: str, origin: PtxasOrigin) -> Ptxas:
    done = host.ask([path, "--version"])
    release = None if done.failure else re.search(r"release (\d+\.\d+)", done.output)
    return Ptxas(path, origin, release[1] if release else None, done.failure, done.timed_out)


def inductor_ptxas(examination: Examination) -> str | None:
    """The ptxas inside torch, at which torch.compile points TRITON_PTXAS_PATH when that is unset."""
    torch = examination.python.modules.get("torch")
    paths = [os.path.join(torch, *parts, "bin", "ptxas") for parts in ((), ("_inductor",))] if torch else []
    return next((path for path in paths if examination.host.which(path)), None)


def ptxas_after_activation(examination: Examination, program: str = "ptxas") -> str | None:
    """The environment's own, while its folder is not on PATH. conda-forge's Triton has no other."""
    host, python = examination.host, examination.python
    if python.kind == "system" or not python.prefix:
        return None
    folder = os.path.join(python.prefix, "bin")
    path = host.which(os.path.join(folder, program))
    on_path = map(host.real_path, host.environ.get("PATH", os.defpath).split(os.pathsep))
    return path if path and host.real_path(folder) not in on_path else None


def try_ptxas(host: Host, ptxas: Ptxas, gpu_name: str, answers: Answers | Unknown, writes_version: bool) -> PtxasTrial:
    """Hand ptxas the header that Triton would write."""
    if ptxas.release is None:
        unusable: PtxasVerdict | Unknown = Unknown(f"ptxas {ptxas.failure}") if ptxas.timed_out else "unrunnable"
        return PtxasTrial(ptxas.path, ptxas.origin, unusable, message=ptxas.failure or "")
    asked = answers.versions.get(ptxas.release) if isinstance(answers, Answers) and writes_version else None
    # The stray directive stops ptxas once it has judged the header, before it would write an output file.
    header = f".version {asked or _IMPOSSIBLE_VERSION} .target {gpu_name} .entry empty() {{ ret; }} .end"
    done = host.ask([ptxas.path, f"--gpu-name={gpu_name}", "--input-as-string", header])
    refusal = _REFUSAL.search(done.output)
    message = refusal[1].strip()[:200] if refusal else ""
    limit = re.search(r"current version is '(\d+\.\d+)'", message)
    verdict: PtxasVerdict | Unknown
    if done.timed_out:
        verdict = Unknown(f"ptxas {done.failure}")
    elif "'gpu-name'" in message:
        verdict = "arch-rejected"
    elif isinstance(answers, Unknown):
        verdict, message = answers, ""
    elif ptxas.release in answers.errors:
        verdict, message = "unmapped", answers.errors[ptxas.release]
    elif asked and refusal:
        verdict = "ptx-rejected"
    elif refusal or "'.end'" in done.output:
        verdict, message = "accepted", ""
    else:
        verdict = Unknown(f"ptxas {ptxas.release} gave an unfamiliar answer")
    return PtxasTrial(ptxas.path, ptxas.origin, verdict, ptxas.release, asked, limit[1] if limit else None, message)
