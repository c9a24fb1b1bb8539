"""torch's build against the machine, and compiled packages against torch and NumPy."""

from envdoctor_checks.torch.checks.absent_builds import absent_variant
from envdoctor_checks.torch.checks.accelerator import no_accelerator, torch_cpu_build, torch_wrong_vendor
from envdoctor_checks.torch.checks.linking import companion_mismatch, extension_abi
from envdoctor_checks.torch.checks.numpy_abi import numpy_abi

CHECKS = (
    companion_mismatch,
    extension_abi,
    numpy_abi,
    absent_variant,
    no_accelerator,
    torch_cpu_build,
    torch_wrong_vendor,
)
