"""What an installer could not do, or should not have done, from its pasted output."""

from collections.abc import Iterator

from envdoctor.sdk.checking import ChangeTorch, Context, Finding, Fix, check, error


def _findings(context: Context, *kinds: str) -> Iterator[Finding]:
    if failures := [each for each in context.snapshot.known_paste.installs if each.kind in kinds]:
        from envdoctor_checks.installs.checks.findings import findings

        yield from findings(context, failures)


@check(
    "no-matching-wheel",
    what="The installer found no release for this Python, platform or index.",
    why="A pin is older than the Python, the wheels are for other systems, or the build, such as `+cu121`, is on an "
    "index that was not named. pip gives the same last line for each.",
    fix="Take the nearest release that is offered, or the Python or the index that has the pinned one.",
    sources=("https://packaging.python.org/en/latest/specifications/platform-compatibility-tags/",),
)
def no_matching_wheel(context: Context) -> Iterator[Finding]:
    """A more specific cause bears its own id, and so does a torch that an install replaced."""
    yield from _findings(context, "no-wheel", "replaced")
    lock, torch = context.snapshot.lock, context.snapshot.distribution("torch")
    if lock and torch and lock.lacks_wheel:
        title = f"{torch} has no wheel for {lock.scope}"
        fix = Fix("take a torch that has one", (ChangeTorch(),))
        yield error(title, (), fix, basis="documented", blocks=("import", "device"), subjects=("torch",))


@check(
    "resolution-conflict",
    what="The requirements exclude each other, so the installer gave up.",
    why="Nothing was installed, and no order of installing them gives a set that they all accept.",
    fix="Loosen one of the pins that the finding quotes, or keep the packages in separate environments.",
    sources=("https://pip.pypa.io/en/stable/topics/dependency-resolution/",),
)
def resolution_conflict(context: Context) -> Iterator[Finding]:
    return _findings(context, "conflict")


@check(
    "build-failed",
    what="A package had to be compiled, and could not be.",
    why="There was no wheel for this Python and platform, and the build lacked a compiler, a header, a program or, "
    "under build isolation, a package such as torch.",
    fix="Supply what the build's first error asks for, or take a release that has a wheel.",
    sources=("https://pip.pypa.io/en/stable/reference/build-system/",),
)
def build_failed(context: Context) -> Iterator[Finding]:
    return _findings(context, "build")


CHECKS = (no_matching_wheel, resolution_conflict, build_failed)
