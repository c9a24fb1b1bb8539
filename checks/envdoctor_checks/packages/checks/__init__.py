"""Packages that are overwritten, damaged or hidden."""

from envdoctor_checks.packages.checks.conflict import package_conflict
from envdoctor_checks.packages.checks.damage import install_damaged
from envdoctor_checks.packages.checks.shadow import package_shadowed

CHECKS = (package_conflict, install_damaged, package_shadowed)
