"""Triton, on which torch.compile depends."""

from envdoctor_checks.triton.checks.installation import build_tools, gpu_too_old, missing, torch_mismatch
from envdoctor_checks.triton.checks.ptxas import ptx_version, ptxas_arch

CHECKS = (ptx_version, ptxas_arch, torch_mismatch, missing, gpu_too_old, build_tools)
