"""Packages that are overwritten, damaged or hidden."""

from envdoctor_checks.packages.checks.files import install_damaged, package_conflict
from envdoctor_checks.packages.checks.shadow import package_shadowed

CHECKS = (package_conflict, install_damaged, package_shadowed)
