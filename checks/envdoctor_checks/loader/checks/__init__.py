"""Libraries that the dynamic loader will not find or not accept, and requirements that are not met."""

from envdoctor_checks.loader.checks import libraries, requirements

CHECKS = (*libraries.CHECKS, requirements.requirement_unmet)
