"""The checks of AMD's GPUs and of ROCm."""

from envdoctor_checks.rocm.checks.access import rocm_permissions
from envdoctor_checks.rocm.checks.releases import rocm_version_mismatch
from envdoctor_checks.rocm.checks.targets import rocm_gfx_override, rocm_gfx_unsupported, rocm_igpu

CHECKS = (rocm_gfx_unsupported, rocm_gfx_override, rocm_permissions, rocm_igpu, rocm_version_mismatch)
