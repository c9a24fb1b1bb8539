"""From what the child saw to a failure with its blame, or to the reason why it shows nothing."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from envdoctor.attribution import attribute, is_standard, packages_in
from envdoctor.model.fact import Json
from envdoctor.model.imports import Blame, Frame, ImportFailure, LeftOut, Raised, Unmet
from envdoctor.model.versions import canonical_name, satisfies
from envdoctor.phrases import end_of, start_of
from envdoctor.probes.host import Host
from envdoctor.probes.import_statements import module_name
from envdoctor.probes.imports.child import Attempt
from envdoctor.probes.imports.providers import Providers
from envdoctor.probes.integrity import harm_to

_OUTPUT_KEPT = 1500
_ERROR_KEPT = 400
_CONTAINED = re.compile(r"refused by envdoctor|Network is unreachable|(?i:offline ?mode)")
_STARVED = re.compile(
    r"MemoryError|Cannot allocate memory|failed to map segment|can't start new thread|pthread_create failed"
    r"|No space left on device|Too many open files|Resource temporarily unavailable|SIGKILL"
)
_NEEDS = {"needs-gpu": "a GPU", "needs-display": "a display", "needs-setup": "credentials or settings"}
# Programs and frameworks that others plug into without requiring them, since their users choose which to have.
_HOST = re.compile(
    r"tensorflow|tf_keras|keras|jax|paddle|mxnet|PyQt\d|PySide\d|wx|gi|_?tkinter|IPython|pytest|bpy|maya|comfy"
    r"|pyspark|dbutils"
)
_FOR_DEVELOPERS = re.compile(r"(?i).*(dev|test|doc|lint|quality|build|ci$|typ|bench).*")


@dataclass
class FailureReader:
    host: Host
    providers: Providers
    markers: Mapping[str, str]
    has_gpu: bool

    def outcomes(self, attempt: Attempt) -> Iterator[ImportFailure | LeftOut]:
        """Nothing for a package that imported whole."""
        wanted, answer = attempt.wanted, attempt.answer
        if not answer:
            yield self._excused(self._crash(attempt), attempt, attempt.process.failure or "")
            return
        if answer.get("without_torch"):
            said = [line for line in attempt.process.output.splitlines() if "torch" in line.lower()]
            error = said[-1] if said else f"{wanted.module}.is_torch_available() is false"
            yield self._failure(attempt, Blame("disabled", error, wanted.package, "torch"), [])
        for failure in answer.get("failures", ()):
            chain = [self._raised(each) for each in failure["chain"]]
            blame = self._with_files(attribute(chain, self.providers.installed), failure["chain"])
            found = self._failure(attempt, blame, chain)
            if "statement" in failure:
                found = replace(found, statement=failure["statement"], is_partial=True)
            yield self._excused(found, attempt, " ".join(map(str, chain)))
        if untouched := answer.get("untouched"):
            yield LeftOut(wanted.name, f"it imports; {untouched} of the names that it offers lazily were not tried")

    def _raised(self, error: dict[str, Json]) -> Raised:
        frames = tuple(
            Frame(each["path"], each["line"], each["function"], each["code"], self._owner(each["module"], each["path"]))
            for each in error["frames"]
            if not is_standard(each["module"]) or self.providers.records.owners(each["path"])
            if not each["path"].startswith("<")
        )
        return Raised(error["type"], error["message"], frames, error["module"], error["has_cause"])

    def _owner(self, module: str, path: str) -> str | None:
        if self.providers.is_elsewhere(module, path):
            return None
        listed = self.providers.records.owners(path) if os.path.isabs(path) else ()
        by_name = self.providers.owner_of(module)
        return by_name if by_name in listed or not listed else listed[0]

    def _crash(self, attempt: Attempt) -> ImportFailure:
        said = attempt.process.output.partition("Fatal Python error")[0].strip().splitlines()[-1:]
        frames = tuple(Frame("", package=self.providers.owner_of(module)) for module in attempt.stack)
        error = Raised(f"Python {attempt.process.failure or 'exited'}", "".join(said), frames)
        blame = attribute([error], self.providers.installed)
        # A segmentation fault has no last words: those are some library's earlier remark.
        if blame.fault not in _NEEDS or "SIGSEGV" in error.type:
            is_signal = "SIG" in error.type or "0xc0" in error.type
            module = attempt.stack[-1] if attempt.stack else ""
            blame = Blame("crash" if is_signal else "unknown", str(error), blame.asker, module=module)
        return self._failure(attempt, blame, [error])

    def _failure(self, attempt: Attempt, blame: Blame, chain: Sequence[Raised]) -> ImportFailure:
        wanted = attempt.wanted
        through = packages_in(chain)
        if not blame.path:
            blame = replace(blame, path=wanted.path, line=wanted.line)
        if blame.asker is None and wanted.reason in ("asked", "dependency") and blame.fault != "shadowed":
            blame = replace(blame, asker=wanted.package)
        blame = self._with_requirement(replace(blame, error=start_of(blame.error, _ERROR_KEPT)), through)
        lines = [line for error in reversed(chain) for line in _traceback_lines(error)]
        output = end_of(attempt.process.output, _OUTPUT_KEPT // 2) + "\n" + end_of("\n".join(lines), _OUTPUT_KEPT)
        return ImportFailure(
            wanted.module.partition(".")[0],
            wanted.statement,
            wanted.package,
            wanted.reason,
            blame,
            through,
            wanted.doubt,
            test=wanted.test,
            output=output.strip(),
        )

    def _with_files(self, blame: Blame, chain: list[dict[str, Json]]) -> Blame:
        """A fault between two packages may really be a file that hides one of them, or that it has lost."""
        files = [(each["module"], each["path"]) for error in chain for each in error["frames"][-1:]]
        files += [(error["module"], error["file"]) for error in chain]
        for module, path in files:
            if self.providers.is_elsewhere(module, path):
                hider = os.path.dirname(path) if path.endswith("__init__.py") and "." not in module else path
                provider, top = self.providers.owner_of(module), module.partition(".")[0]
                return replace(blame, fault="shadowed", provider=provider, module=top, file=hider)
        suspects = dict.fromkeys(filter(None, (blame.module, *(module for module, _ in files))))
        for module in suspects:
            owner = self.providers.owner_of(module)
            if owner and (file := self._damaged_file(owner, module)):
                return replace(blame, fault="damaged", provider=owner, file=file)
        return blame

    def _damaged_file(self, owner: str, module: str) -> str | None:
        """That of the module, or of a package above it."""
        record = self.providers.by_name[owner]
        for entry in record.matching(re.compile(rf"\n{re.escape(module.partition('.')[0])}[^,\n]*\.(?:py|so|pyd),")):
            path = record.absolute(entry.path)
            if f"{module}.".startswith(f"{module_name(entry.path)}.") and not self.host.is_denied(path):
                status = self.host.stat(path)
                is_changed = status is None or status.st_size != entry.size
                is_its_own = self.providers.records.owners(path) == (owner,)
                if is_changed and is_its_own and harm_to(self.host, path, entry.size):
                    return entry.path
        return None

    def _with_requirement(self, blame: Blame, through: Sequence[str]) -> Blame:
        """The violated requirement on the provider. Where there is no provider, any of the asker's is the suspect."""
        installed = self.providers.by_name
        holders = [name for name in dict.fromkeys((blame.asker, *reversed(through))) if name in installed]
        names = {blame.provider, canonical_name(blame.module.partition(".")[0])}
        is_open = blame.provider in (None, blame.asker) and blame.fault in ("call", "unknown", "crash", "name")
        for holder in filter(None, holders):
            for declared in installed[holder].about.requirements(self.markers):
                found = installed.get(declared.name)
                is_met = found and satisfies(found.version, re.sub(r"\+[^,]*", "", declared.specifier))
                is_suspect = declared.name in names or (is_open and holder == blame.asker and found is not None)
                if is_suspect and is_met in (None, False) and (found is None) == (blame.fault == "absent"):
                    unmet = Unmet(holder, declared.name, declared.specifier)
                    return replace(blame, provider=declared.name, unmet=unmet)
        return blame

    def _excused(self, failure: ImportFailure, attempt: Attempt, words: str) -> ImportFailure | LeftOut:
        blame, wanted = failure.blame, attempt.wanted
        if reason := self._shows_nothing(failure, attempt, words):
            is_needed = wanted.reason == "import" and not failure.is_partial
            return LeftOut(wanted.name, f"{reason}: `{failure.statement}` gave {blame.error}", is_needed)
        if wanted.reason in ("import", "source") or blame.unmet:
            return failure
        if blame.fault in ("unknown", "needs-gpu"):
            return replace(failure, doubt=failure.doubt or "it may only lack something that it has when you run it")
        if blame.fault == "absent" and (extra := self._extra_with(blame)):
            return replace(failure, doubt=f"{blame.asker} lists it as optional, in its extra `{extra}`")
        return failure

    def _shows_nothing(self, failure: ImportFailure, attempt: Attempt, words: str) -> str | None:
        blame = failure.blame
        is_vague = blame.fault in ("unknown", *_NEEDS) and not blame.unmet
        if _CONTAINED.search(words) or (attempt.used_network and is_vague):
            return "it may not use the network or write files here"
        if _STARVED.search(words):
            return "this machine ran out of memory, space or processes"
        if self._is_unreadable(blame.module) or self._is_unreadable(failure.module):
            return "this user may not read it"
        if blame.fault in _NEEDS and not (blame.fault == "needs-gpu" and self.has_gpu):
            return f"it needs {_NEEDS[blame.fault]}"
        if blame.unmet:
            return None
        is_absent = blame.fault in ("absent", "library") or (blame.fault == "python" and not blame.name)
        is_own_slip = blame.provider in (None, failure.package) and blame.fault not in ("damaged", "link", "python")
        is_core = failure.statement.rpartition(" ")[2] in attempt.wanted.core_names[:1]
        if failure.is_partial and not is_core and (is_absent or is_vague or is_own_slip):
            return "a part of it is optional"
        if is_absent and failure.reason in ("asked", "dependency") and self._is_host(blame):
            return f"it is made for use with {blame.module.partition('.')[0]}, which is not installed"
        return None

    def _is_unreadable(self, module: str) -> bool:
        record = self.providers.by_name.get(self.providers.owner_of(module) or "")
        return record is not None and self.host.is_denied(record.absolute(module.partition(".")[0]))

    def _is_host(self, blame: Blame) -> bool:
        """Whether the asker is a plugin of the absent module, as its name or its entry points say."""
        top, asker = blame.module.partition(".")[0], self.providers.by_name.get(blame.asker or "")
        if not top or asker is None:
            return False
        groups = re.findall(r"^\[([A-Za-z_]+)", asker.about.file("entry_points.txt"), re.MULTILINE)
        names = (asker.name, *map(canonical_name, groups))
        return _HOST.fullmatch(top) is not None or any(f"-{canonical_name(top)}-" in f"-{name}-" for name in names)

    def _extra_with(self, blame: Blame) -> str | None:
        asker = self.providers.by_name.get(blame.asker or "")
        names = (blame.provider, canonical_name(blame.module.partition(".")[0]))
        declared = (each for each in (asker.about.declared if asker else ()) if each.name in names)
        extras = (extra for each in declared for extra in each.for_extras)
        return next((extra for extra in extras if not _FOR_DEVELOPERS.fullmatch(extra)), None)


def _traceback_lines(error: Raised) -> Iterator[str]:
    for frame in error.frames:
        if frame.path:
            yield f'  File "{frame.path}", line {frame.line}, in {frame.function}'
            yield from ([f"    {frame.code}"] if frame.code else [])
    yield f"{error.type}: {error.message}"
