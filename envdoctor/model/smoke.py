"""What happened when something really ran."""

from typing import Literal

from envdoctor import catalogue
from envdoctor.frozen import frozen
from envdoctor.model.capability import Capability
from envdoctor.model.fact import Identifier

SmokeOutcome = Literal["passed", "failed", "busy", "timeout", "skipped"]


@frozen
class SmokeResult:
    # `import`, `matmul`, `triton-compile`, ...
    test: Identifier
    # The package, device or architecture that it ran on: `torch`, `cuda:0`, `sm_80`.
    subject: str
    capability: Capability
    outcome: SmokeOutcome
    # One line: what passed, why it was skipped, or the error.
    detail: str = ""
    # The end of a failure's traceback and output.
    output: str = ""

    @property
    def key(self) -> str:
        return f"{self.test}:{self.subject}"

    @property
    def action(self) -> str:
        """What was tried, to stand before "failed" or "passed"."""
        wordings = (pack.actions[self.test] for pack in catalogue.packs().values() if self.test in pack.actions)
        return next(wordings, "{test} on {subject}").format(test=self.test, subject=self.subject)
