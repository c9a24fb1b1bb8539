"""Smoke tests. Checks may not import this."""

from envdoctor.probes.smoke import is_busy, run_smoke_tests, turn_on_the_gpu, working_device
