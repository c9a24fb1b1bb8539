"""What is to be imported, and why."""

from envdoctor.frozen import frozen
from envdoctor.model.imports import Reason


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
