"""Triton, on which torch.compile depends."""

from envdoctor.sdk.checking import Check
from envdoctor_checks.triton.checks.architecture import gpu_too_old, ptxas_arch
from envdoctor_checks.triton.checks.build_tools import build_tools
from envdoctor_checks.triton.checks.pairing import missing, torch_mismatch
from envdoctor_checks.triton.checks.ptx_version import ptx_version

CHECKS: tuple[Check, ...] = (ptx_version, ptxas_arch, torch_mismatch, missing, gpu_too_old, build_tools)
