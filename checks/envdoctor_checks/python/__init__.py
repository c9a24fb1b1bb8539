"""The interpreter, and whether it has a torch."""

from envdoctor.sdk.manifest import Pack, Package

PACK = Pack(
    "python",
    __name__,
    packages=(Package("numpy", module="numpy"), Package("setuptools", module="setuptools")),
    not_imported="pip | setuptools | wheel | uv | conda | envdoctor",
    variables=r"PATH | PYTHON(PATH|HOME|NOUSERSITE|USERBASE|SAFEPATH) | VIRTUAL_ENV | CONDA_PREFIX",
    actions={"import": "import {subject}", "load": "loading {subject}'s library", "op": "an operator of {subject}"},
)
