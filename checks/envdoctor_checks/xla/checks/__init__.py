"""PyTorch/XLA and TPUs."""

from envdoctor.sdk.checking import Context as Context
from envdoctor.sdk.checking import Finding as Finding
from envdoctor.sdk.checking import check as check
from envdoctor.sdk.facts import Snapshot as Snapshot
from envdoctor.sdk.facts import known as known
from envdoctor_checks.xla.checks.runtime import xla_runtime
from envdoctor_checks.xla.checks.versions import xla_version_mismatch

CHECKS = (xla_version_mismatch, xla_runtime)
