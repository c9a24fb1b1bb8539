"""Triton, on which torch.compile depends."""

from envdoctor_checks.triton.checks.build_tools import build_tools
from envdoctor_checks.triton.checks.pairing import gpu_too_old, missing, torch_mismatch
from envdoctor_checks.triton.checks.ptxas import ptx_version, ptxas_arch

CHECKS = (ptx_version, ptxas_arch, torch_mismatch, missing, gpu_too_old, build_tools)
