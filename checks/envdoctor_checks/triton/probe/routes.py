"""Follows Triton's own search for a ptxas, for each architecture, and tries what it finds."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from envdoctor.sdk.facts import PtxasOrigin, PtxasRoute, PtxasTrial, PtxasVerdict, PtxMapping, Toolchain, Unknown, known
from envdoctor.sdk.probing import Completed, Examination, Host, probe_toolchain
from envdoctor_checks.triton.probe.source import UNFAMILIAR_SEARCH, Answers, NvidiaBackend, evaluate_mapping

# No ptxas has this version, so it answers with its newest.
_IMPOSSIBLE_VERSION = "99.9"
_REFUSAL = re.compile(r"(?:fatal|error) *: *(.*(?:\.version|'gpu-name').*)")
_EXTENSION = ".exe" if os.name == "nt" else ""
# Evaluated in one child before any ptxas is known.
_RELEASES = tuple(f"{major}.{minor}" for major in range(9, 17) for minor in range(12))
_MOST_OTHERS = 6
# LLVM's processor names lie within the first 100 MB of libtriton; debug information fills the rest.
_SCANNED_BYTES = 160 << 20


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


def find_routes(
    examination: Examination, folder: str, backend: NvidiaBackend, capabilities: Iterable[int]
) -> tuple[PtxMapping, tuple[PtxasRoute, ...] | Unknown]:
    answers = evaluate_mapping(examination, backend.text, _RELEASES)
    search = _Search(examination, examination.host, folder, backend, answers)
    routes = [search.route(capability) for capability in capabilities]
    unknown = next((route for route in routes if isinstance(route, Unknown)), None)
    released = [cuda.version for cuda in examination.matrix.cuda_releases() if cuda.ptxas_wheel]
    mapping = PtxMapping(backend.file, answers if isinstance(answers, Unknown) else answers.of(released))
    return mapping, unknown or tuple(route for route in routes if isinstance(route, PtxasRoute))


@dataclass
class _Search:
    examination: Examination
    host: Host
    folder: str
    backend: NvidiaBackend
    answers: Answers | Unknown
    # What each ptxas answered to --version.
    _banners: dict[str, Completed] = field(default_factory=dict)

    def route(self, capability: int) -> PtxasRoute | Unknown:
        program = self.backend.program(capability)
        if isinstance(program, Unknown):
            return program
        variable = self.backend.variable(program, _EXTENSION)
        used = self._first(capability, program, variable, self.host.environ.get(variable))
        if isinstance(used, Unknown):
            return used
        is_overridden = used and used.origin == "variable"
        fallback = known(self._first(capability, program, variable, None)) if is_overridden else None
        if self._path_lets_down(used) and (own := ptxas_after_activation(self.examination, program)):
            used = self._try(own, "activation", capability)
        others = self._others(capability, used, fallback)
        return PtxasRoute(f"sm_{capability}", program, variable, self._generates(capability), used, fallback, others)

    def _path_lets_down(self, trial: PtxasTrial | None) -> bool:
        """Whether Triton's search comes to PATH, and finds nothing there that works."""
        if trial is None:
            return "path" in self.backend.places()
        return trial.origin == "path" and known(trial.verdict) not in (None, "accepted")

    def _first(self, capability: int, program: str, variable: str, value: str | None) -> PtxasTrial | Unknown | None:
        """The candidate at which Triton's search ends, by taking it or by raising."""
        for place in self.backend.places():
            if place == "unfamiliar":
                return UNFAMILIAR_SEARCH
            path, origin = self._candidate(place, program, variable, value)
            if path is not None and self.host.exists(path or os.curdir):
                trial = self._try(path, origin, capability)
                if trial.verdict != "unrunnable" or (trial.message and not self.backend.passes_over(self.host, path)):
                    return trial
        return None

    def _candidate(self, place: str, program: str, variable: str, value: str | None) -> tuple[str | None, PtxasOrigin]:
        if place == "bundled":
            return os.path.join(self.backend.bundled_folder, program + _EXTENSION), "bundled"
        if place == "path":
            return self.host.which(program), "path"
        if value is not None:
            # Triton 2 lets options follow the path.
            return value.split(" ")[0] if 'split(" ")' in self.backend.search else value, "variable"
        return inductor_ptxas(self.examination) if variable == "TRITON_PTXAS_PATH" else None, "torch"

    def _others(self, capability: int, used: PtxasTrial | None, fallback: PtxasTrial | None) -> tuple[PtxasTrial, ...]:
        """Those that the variable could name, each file once."""
        host, folder = self.host, self.backend.bundled_folder
        toolchain = known(self.examination.result(probe_toolchain)) or Toolchain()
        # Beside a ptxas that works, the others matter only as latent faults, and only toolkits get named by mistake.
        works = used and used.verdict == "accepted"
        bundled = [] if works else [os.path.join(folder, name) for name in host.list_dir(folder, "ptxas*")]
        toolkits = [toolkit.ptxas for toolkit in (toolchain.toolkit, *toolchain.other_toolkits) if toolkit]
        seen, found = {host.real_path(ptxas.path) for ptxas in (used, fallback) if ptxas}, list[PtxasTrial]()
        for path in filter(None, (*bundled, *toolkits, host.which("ptxas"))):
            if len(found) < _MOST_OTHERS and host.is_file(path) and host.real_path(path) not in seen:
                seen.add(host.real_path(path))
                found.append(self._try(path, "bundled" if path in bundled else "toolkit", capability))
        return tuple(ptxas for ptxas in found if ptxas.release)

    def _try(self, path: str, origin: PtxasOrigin, capability: int) -> PtxasTrial:
        """Hand ptxas the header that Triton would write."""
        banner = self._banners[path] = self._banners.get(path) or self.host.ask([path, "--version"])
        verdict: PtxasVerdict | Unknown
        if banner.failure or not (found := re.search(r"release (\d+\.\d+)", banner.output)):
            verdict = Unknown(f"ptxas {banner.failure}") if banner.timed_out else "unrunnable"
            return PtxasTrial(path, origin, verdict, message=banner.failure or "")
        release, answers, gpu_name = found[1], self.answers, self.backend.gpu_name(capability)
        asked = answers.versions.get(release) if isinstance(answers, Answers) and self.backend.writes_version else None
        # The stray directive stops ptxas once it has judged the header, before it would write an output file.
        header = f".version {asked or _IMPOSSIBLE_VERSION} .target {gpu_name} .entry empty() {{ ret; }} .end"
        done = self.host.ask([path, f"--gpu-name={gpu_name}", "--input-as-string", header])
        refusal = _REFUSAL.search(done.output)
        message = refusal[1].strip()[:200] if refusal else ""
        limit = re.search(r"current version is '(\d+\.\d+)'", message)
        if done.timed_out:
            verdict = Unknown(f"ptxas {done.failure}")
        elif "'gpu-name'" in message:
            verdict = "arch-rejected"
        elif isinstance(answers, Unknown):
            verdict, message = answers, ""
        elif release in answers.errors:
            verdict, message = "unmapped", answers.errors[release]
        elif asked and refusal:
            verdict = "ptx-rejected"
        elif refusal or "'.end'" in done.output:
            verdict, message = "accepted", ""
        else:
            verdict = Unknown(f"ptxas {release} gave an unfamiliar answer")
        return PtxasTrial(path, origin, verdict, release, asked, limit[1] if limit else None, message)

    def _generates(self, capability: int) -> bool | None:
        """Whether the LLVM inside Triton has the architecture among its processors."""
        if capability < 100 or not self.backend.knows_blackwell:
            return capability < 100
        name = "libtriton.pyd" if _EXTENSION else "libtriton.so"
        with self.host.mapped(os.path.join(self.folder, "_C", name)) as library:
            if library is None:
                return None
            if library.find(f"sm_{capability}a\0".encode(), 0, _SCANNED_BYTES) >= 0:
                return True
            # Without this one too, LLVM is in a library of its own.
            return False if library.find(b"sm_101a\0", 0, _SCANNED_BYTES) >= 0 else None
