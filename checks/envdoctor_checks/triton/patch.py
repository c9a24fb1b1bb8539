"""The patch `triton-ptx-version`: a `ptx_get_version` that is right for every ptxas."""

import ast
import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.facts import Gpu, PtxasRoute, PtxasTrial, Target, Unknown, frozen, known
from envdoctor.sdk.patching import Correction, Request, StepFailed, examination_of
from envdoctor.sdk.probing import Examination, smoke_probe
from envdoctor.sdk.tables import Matrix
from envdoctor_checks.triton.probe import probed_routes
from envdoctor_checks.triton.probe.source import Answers, evaluate_mapping, read_backend

_BODY = """\
    # Corrected by envdoctor; `envdoctor fix --undo` restores the original.
    assert isinstance(cuda_version, str)
    major, minor = map(int, cuda_version.split('.'))
    if major >= 13:
        return 90 + (major - 13) * 10 + minor
    if major == 12:
        # ptxas 12.6 brought no new PTX version.
        return 80 + minor if minor < 6 else 79 + minor
    if major == 11:
        return 70 + minor
    if major == 10:
        return 63 + minor
    raise RuntimeError("Triton only support CUDA 10.0 or higher")
"""
_RELEASES = ("10.0", "10.2", "11.0", "11.8", *(f"12.{minor}" for minor in range(10)), "13.0", "13.1", "13.4")
# No Triton, and no hand edit that we know, raises for these.
_ALWAYS_MAPPED = _RELEASES[: _RELEASES.index("12.5")]
_ANY_TRITON_COMPILES = "sm_80"

Case = tuple[PtxasRoute, PtxasTrial]


@frozen
class TritonPatch:
    request: Request
    matrix: Matrix

    def correction(self) -> Correction | None:
        """None where the function is right already. It is known by what it answers, so hand edits are known too."""
        with self._examination(self.request) as examination:
            folder = examination.python.modules.get("triton")
            if folder is None:
                raise StepFailed(f"{examination.executable} has no Triton to patch")
            backend = read_backend(examination.host, folder)
            if backend is None:
                raise StepFailed(f"the Triton in {folder} is unfamiliar: it has no ptx_get_version where others do")
            answers = evaluate_mapping(examination, backend.text, _RELEASES)
            right = evaluate_mapping(examination, f"\ndef ptx_get_version(cuda_version):\n{_BODY}", _RELEASES)
        unfamiliar = f"{backend.file} is unfamiliar, so it is left alone"
        if isinstance(answers, Unknown):
            raise StepFailed(f"{unfamiliar}: {answers.reason}")
        if isinstance(right, Unknown):
            raise StepFailed(right.reason)
        if odd := next((release for release in _RELEASES if not _is_familiar(release, answers, right)), None):
            raise StepFailed(f"{unfamiliar}: no known ptx_get_version answers as it does for CUDA {odd}")
        if not answers.errors and all(float(answers.versions[r]) <= float(right.versions[r]) for r in _RELEASES):
            return None
        path = os.path.join(os.path.realpath(os.path.dirname(backend.file)), os.path.basename(backend.file))
        before = self.request.host.read_bytes(path) or b""
        try:
            return Correction(path, before, _corrected(before))
        except (SyntaxError, ValueError) as error:
            raise StepFailed(f"{unfamiliar}: {error}") from error

    def cases(self) -> list[Case]:
        """What to prove the patch with: the ptxas in use and those that fail now, where a PTX version can help."""
        return self._cases(self.request.target) or self._cases(_target(_ANY_TRITON_COMPILES))

    def prove(self, cases: list[Case]) -> Iterator[str]:
        if self.correction() is not None:
            raise StepFailed("ptx_get_version still gives wrong answers")
        if not cases:
            yield "no kernel was compiled, since Triton has no ptxas here yet; the function's answers were checked"
        for route, ptxas in cases:
            yield self._prove(route, ptxas)

    def _cases(self, target: Target | None) -> list[Case]:
        with self._examination(self.request, target) as examination:
            routes = probed_routes(examination)
        return [
            (route, ptxas)
            for route in routes
            for ptxas in (route.used, route.fallback, *route.others)
            if ptxas and route.generates is not False
            if ptxas.gets_wrong_ptx or (ptxas is route.used and ptxas.verdict == "accepted")
        ]

    def _prove(self, route: PtxasRoute, ptxas: PtxasTrial) -> str:
        subject = f"for {route.arch} with ptxas {ptxas.release} ({ptxas.path})"
        request = self.request.with_variables({route.variable: ptxas.path})
        with self._examination(request, _target(route.arch)) as examination:
            results = known(examination.result(smoke_probe("triton", "tests"))) or ()
            if failed := next((result for result in results if result.outcome not in ("passed", "skipped")), None):
                raise StepFailed(f"the test kernel {subject} did not compile: {failed.detail}")
            if any(result.test == "triton-compile" and result.outcome == "passed" for result in results):
                return f"compiled a test kernel {subject}"
            if not any(each.used and each.used.verdict == "accepted" for each in probed_routes(examination)):
                raise StepFailed(f"the PTX header {subject} is still refused")
        reason = results[-1].detail if results else "Triton could not be started"
        return f"the PTX header is accepted {subject}; no kernel was compiled: {reason}"

    def _examination(self, request: Request, target: Target | None = None) -> contextlib.closing[Examination]:
        return contextlib.closing(examination_of(replace(request, target=target, depth="default"), self.matrix))


def _target(arch: str) -> Target:
    return Target((Gpu(arch, arch=arch),))


def _is_familiar(release: str, answers: Answers, right: Answers) -> bool:
    """Right; or, from CUDA 12 on, the old formula, a cap, or an error for a release that it does not know."""
    answer = answers.versions.get(release)
    if answer is None:
        return release not in _ALWAYS_MAPPED
    is_old_formula = release.startswith("12.") and answer == f"8.{release[3:]}"
    is_capped = answer.startswith(("8.", "9.")) and float(answer) < float(right.versions[release])
    return answer == right.versions[release] or is_old_formula or is_capped


def _corrected(source: bytes) -> bytes:
    """Only the function's body changes: its decorators, its docstring and the file's line ends stay."""
    found = [n for n in ast.parse(source.decode("utf-8-sig")).body if getattr(n, "name", "") == "ptx_get_version"]
    if len(found) != 1 or not isinstance(function := found[0], ast.FunctionDef):
        raise ValueError("ptx_get_version is not defined exactly once")
    first = function.body[ast.get_docstring(function) is not None]
    if function.args.args[0].arg != "cuda_version" or first.lineno == function.lineno:
        raise ValueError("ptx_get_version has another signature")
    lines = source.splitlines(keepends=True)
    body = _BODY.encode().replace(b"    ", lines[first.lineno - 1][: first.col_offset])
    body = body.replace(b"\n", b"\r\n") if lines[first.lineno - 1].endswith(b"\r\n") else body
    return b"".join([*lines[: first.lineno - 1], body, *lines[function.end_lineno :]])


PATCHER = TritonPatch
