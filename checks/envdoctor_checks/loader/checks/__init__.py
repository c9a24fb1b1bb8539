"""Libraries that the dynamic loader will not find or not accept, and requirements that are not met."""

from envdoctor_checks.loader.checks.libraries import library_missing, library_shadowed
from envdoctor_checks.loader.checks.requirements import requirement_unmet
from envdoctor_checks.loader.checks.runtimes import executable_stack, glibc_too_old, libstdcxx_too_old

CHECKS = (library_missing, library_shadowed, glibc_too_old, libstdcxx_too_old, executable_stack, requirement_unmet)
