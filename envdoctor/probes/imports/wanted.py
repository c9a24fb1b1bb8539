"""What is to be imported, and why: the distributions that nothing else requires, and those that the project names."""

import re
from collections.abc import Iterator, Mapping

from envdoctor import catalogue
from envdoctor.frozen import frozen
from envdoctor.model.imports import Reason
from envdoctor.probes.examination import Examination
from envdoctor.probes.imports.providers import Providers, lists_its_files
from envdoctor.probes.project import stated_requirements
from envdoctor.probes.records import Record

# Catalogues of models, of which these names stand for the rest. Whatever uses the library needs the first.
_CORE_NAMES = {
    "transformers": ("PreTrainedModel", "AutoTokenizer", "GPT2LMHeadModel", "Trainer", "pipeline"),
    "diffusers": ("ModelMixin", "DiffusionPipeline", "UNet2DConditionModel", "AutoencoderKL", "DDPMScheduler"),
}
_SYSTEM_FOLDER = re.compile(r"/usr/lib(64)?/python")


@frozen
class Wanted:
    module: str
    statement: str
    reason: Reason
    # The distribution that has the module.
    package: str | None = None
    # Why its failure may not matter.
    doubt: str = ""
    # Whether to ask for what it offers lazily; with `core_names`, only for those.
    touch: bool = False
    core_names: tuple[str, ...] = ()
    # `present`: its name is a guess. `loaded`: only if something before it has imported it.
    only_if: str | None = None
    # The folder to work in, and to put first on the path.
    folder: str | None = None
    # Where the user's program has the statement.
    path: str = ""
    line: int = 0
    # The smoke test that has failed to import it.
    test: str = ""

    @property
    def name(self) -> str:
        return self.package or self.module.partition(".")[0]


def wanted_packages(examination: Examination, providers: Providers) -> list[Wanted]:
    program = examination.program
    asked = set(program.packages) if program.only_these else _asked_for(examination, providers)
    names = [name for name in sorted(providers.by_name) if not catalogue.matches("not_imported", name)]
    names = [name for name in names if not catalogue.matches("starts_a_runtime", name)]
    wanted = [each for name in names if name in asked for each in _wanted(name, "asked", providers)]
    for name, core_names in _CORE_NAMES.items():
        if wanted and name in names and name not in asked:
            statement = f"import {name}"
            wanted.append(
                Wanted(name, statement, "asked", name, touch=True, core_names=core_names[:1], only_if="loaded")
            )
    if examination.depth == "deep" and not program.only_these:
        wanted += [each for name in names if name not in asked for each in _wanted(name, "dependency", providers)]
    return wanted


def _wanted(name: str, reason: Reason, providers: Providers) -> Iterator[Wanted]:
    modules, is_certain = providers.main_modules(name)
    record = providers.by_name[name]
    doubt = "" if is_certain else f"this is one of several modules of {name}, and perhaps not one that is used"
    for module in modules:
        yield Wanted(
            module,
            f"import {module}",
            reason,
            name,
            "no package that was asked for imports it" if reason == "dependency" else doubt,
            touch=reason == "asked",
            core_names=_CORE_NAMES.get(name, ()),
            only_if=None if lists_its_files(record) else "present",
        )


def _asked_for(examination: Examination, providers: Providers) -> set[str]:
    installed = providers.by_name
    needs = _needs(installed, examination.markers)
    required = {name for needed in needs.values() for name in needed}
    roots = installed.keys() - required
    # Of packages that only require one another, nobody can tell which was asked for.
    reached = set(roots)
    while further := {name for each in reached for name in needs[each]} - reached:
        reached |= further
    roots |= installed.keys() - reached
    roots = {name for name in roots if not _came_unasked(installed[name], providers)}
    # An editable distribution is the user's own project.
    named = {name for root in roots if installed[root].about.is_editable for name in needs[root]}
    stated = {each.name for each in stated_requirements(examination.host) if each.is_used}
    stated.update(examination.program.packages)
    return roots | named | (stated & installed.keys())


def _needs(installed: Mapping[str, Record], markers: Mapping[str, str]) -> dict[str, set[str]]:
    """What each distribution requires, with the extras that others ask of it."""
    needs: dict[str, set[str]] = {name: set() for name in installed}
    waiting = [(name, "") for name in installed]
    seen = set(waiting)
    while waiting:
        name, extra = waiting.pop()
        for declared in installed[name].about.requirements(markers, extra):
            if declared.name in installed:
                needs[name] |= {declared.name} - {name}
                further = {(declared.name, each) for each in declared.extras} - seen
                seen |= further
                waiting += further
    return needs


def _came_unasked(record: Record, providers: Providers) -> bool:
    """With the operating system, or as what a conda package depends on."""
    may_be_condas = record.about.installer == "conda" or record.metadata.endswith(".egg-info")
    return bool(_SYSTEM_FOLDER.match(record.root) or (may_be_condas and providers.records.is_conda_dependency(record)))
