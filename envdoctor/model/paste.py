"""What pasted text was made of, and what it says beside the facts that a live machine would give."""

from envdoctor.frozen import frozen

# The source that is a file of pins: what will be installed, not what is.
REQUIREMENTS = "requirements"
# The source that is only the folders in a path.
PATHS = "paths"
# The source that is a saved report, with other text beside it.
REPORT = "a report of envdoctor"


@frozen
class Statement:
    value: str
    # The kind of text that says so: `collect_env`, `pip list`.
    source: str


@frozen
class Contradiction:
    subject: str
    statements: tuple[Statement, ...]
    # The value of the source that knows best. None when none does, and the fact was left unknown.
    taken: str | None = None


@frozen
class Paste:
    # The kinds of text that gave facts: `collect_env`, `nvidia-smi`, `requirements`.
    sources: tuple[str, ...] = ()
    contradictions: tuple[Contradiction, ...] = ()
    # What `torch.cuda.is_available()` answered.
    cuda_available: bool | None = None
    # The kinds of error that it shows, whatever their cause: `ValueError`, `out of memory`.
    errors: tuple[str, ...] = ()
    # A long log had more notable lines than are read, so some in its middle were passed over.
    abridged: bool = False
    # What was not understood or is left open, each with its file and line where it has one.
    unsettled: tuple[str, ...] = ()
