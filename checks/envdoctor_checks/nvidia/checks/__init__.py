"""The NVIDIA driver and GPUs."""

from envdoctor.sdk.checking import Check
from envdoctor_checks.nvidia.checks.architecture import gpu_arch_unsupported
from envdoctor_checks.nvidia.checks.driver_age import driver_ptx_too_new, driver_too_old
from envdoctor_checks.nvidia.checks.exposure import gpu_not_exposed
from envdoctor_checks.nvidia.checks.health import driver_unresponsive, fabric_manager
from envdoctor_checks.nvidia.checks.installation import driver_library_mismatch, driver_missing, driver_stub

CHECKS: tuple[Check, ...] = (
    driver_unresponsive,
    driver_missing,
    driver_library_mismatch,
    driver_stub,
    gpu_not_exposed,
    gpu_arch_unsupported,
    driver_too_old,
    driver_ptx_too_new,
    fabric_manager,
)
