"""Which distributions are well known, and which provides a module. The table's header names its sources."""

from functools import cache
from pathlib import Path

from envdoctor.model.versions import canonical_name

TABLE = Path(__file__).with_name("distributions.txt")
SAME_NAME = "="
# A project's own files have such names, so whatever PyPI has under them is not what is meant.
_GENERIC = """
    agent agents analytics api app application args attention augment base benchmark benchmarks bin build callbacks cli
    client colors common components conf config configs configuration constants core crypto data database dataloader
    dataset db decoder demo dist doc docs editor encoder engine env environment envs eval evaluation events example
    examples exchange features functions generate helloworld helper helpers image inference internet lab layers lib
    libs loader log logger loss losses main material merge metrics misc model models module modules net nets network
    networks nn official ops optimizer options org parallel parameters params parser path pipeline pipelines plot
    plugins predict preprocess preprocessing prompt prompts public requirements run runner sample samples scheduler
    schemas script scripts server service services settings setup shared shell solver src stream streaming tasks
    templates test testing tests third_party timer tokenizer tools train trainer training transforms ui unet util
    utilities utils version vision visualization visualize web wheels worker workflows
"""
GENERIC = frozenset(_GENERIC.split())


def provider_of(module: str) -> str | None:
    """None where no source shows one, and for a name such as `utils`, which is likely the project's own."""
    while module and module not in _providers():
        module = module.rpartition(".")[0]
    return _providers().get(module)


def is_generic(module: str) -> bool:
    return module.partition(".")[0].lower() in GENERIC


def is_public(distribution: str) -> bool:
    return canonical_name(distribution) in _modules()


@cache
def _modules() -> dict[str, list[str]]:
    rows = (line.split() for line in TABLE.read_text("utf-8").splitlines() if not line.startswith("#"))
    return {name: modules for name, *modules in rows}


@cache
def _providers() -> dict[str, str]:
    return {
        name.replace("-", "_") if module == SAME_NAME else module: name
        for name, modules in _modules().items()
        for module in modules
    }
