"""The snapshot and the facts in it."""

from envdoctor.frozen import frozen
from envdoctor.model.dated_names import added_in
from envdoctor.model.extensions import (
    AbsentBinary,
    AbsentFfmpeg,
    BuiltFor,
    Extension,
    exact_pin,
    tagged_build,
    tagged_torch,
)
from envdoctor.model.fact import INCIDENTAL, NOT_PROBED, FilePath, Json, Unknown, known
from envdoctor.model.fix import WHEELS
from envdoctor.model.gpu import Gpu, Target, source_build, without_spare_integrated
from envdoctor.model.imports import Blame, ImportFailure, Unmet
from envdoctor.model.integrity import BadMetadata, Claimant, Copy, Damage, DamagedFile, Overlap, Shadow
from envdoctor.model.loading import LibraryCopy, LoadFault, Loading
from envdoctor.model.nvidia import ComputeMode, DeviceNode, GpuState, KernelModule, Libcuda, Nvidia, Nvml, gpus_on_bus
from envdoctor.model.paste import InstallFailure, InstallReason, Symptom
from envdoctor.model.python import STANDARD_MODULES, Distribution, Interpreter, Packages, Requirement
from envdoctor.model.runtime import GpuCode, Runtime, Torch, in_order
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import DeviceFile, PciDevice, System, closed_files
from envdoctor.model.toolchain import Compiler, Toolchain, Toolkit
from envdoctor.model.triton import (
    OLDEST_CAPABILITY,
    TRITON_DISTRIBUTIONS,
    LauncherTools,
    LibcudaLink,
    PtxasOrigin,
    PtxasRoute,
    PtxasTrial,
    PtxasVerdict,
    PtxMapping,
    Triton,
    setuptools_pin,
)
