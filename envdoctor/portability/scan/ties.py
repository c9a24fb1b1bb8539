"""What the readers of all languages find, before a backend's rules judge it."""

from typing import Final, NamedTuple

# What stands between a piece of code and a machine without CUDA: a set of these bits.
Guard = int
UNGUARDED: Final = 0
# `if torch.cuda.is_available()`
AVAILABLE: Final = 1
# `if x.is_cuda`, `if args.gpu`
CHOSEN: Final = 2
# `try: import triton`, `if HAS_TRITON`
OPTIONAL: Final = 4
# `if TYPE_CHECKING`, or the `else` of a test for the very backend that is asked about
NEVER: Final = 8


def either(first: Guard, second: Guard) -> Guard:
    """The guard of code that is reached by both ways."""
    if NEVER in (first, second):
        return first if second == NEVER else second
    return (first | second) & ~NEVER | first & second if first and second else UNGUARDED


class Site(NamedTuple):
    path: str
    # Of a notebook, counted from 1 over cells of every kind; else 0.
    cell: int
    line: int
    column: int


class Tie(NamedTuple):
    rule: str
    subject: str
    # Where it is written, and so where it is to be changed.
    origin: Site
    use: Site
    guard: Guard = UNGUARDED
