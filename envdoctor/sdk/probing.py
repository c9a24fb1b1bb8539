"""Looking at the machine. Checks may not import this."""

from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.gpu_code import gpu_code_of
from envdoctor.binaries.reading import BinaryError
from envdoctor.binaries.search import LdCache
from envdoctor.errors import UsageError
from envdoctor.model.fact import known
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.python import Packages
from envdoctor.plugin import probe
from envdoctor.probes.devices import OTHER_BRIDGE_CLASS, device_file, existing_nodes, library_path, probe_pci
from envdoctor.probes.examination import Examination
from envdoctor.probes.extensions import probe_extensions
from envdoctor.probes.host import Hindrances, Host
from envdoctor.probes.loading.glibc import faults_without_python
from envdoctor.probes.packages import probe_packages, read_version_file
from envdoctor.probes.packs import facts_probe, probe_nvidia, probe_torch, smoke_probe
from envdoctor.probes.process import Completed
from envdoctor.probes.records import Record, probe_records
from envdoctor.probes.system import operating_system, probe_system
from envdoctor.probes.toolchain import probe_toolchain, torch_needs


def installed_packages(examination: Examination) -> Packages:
    """There are none where they are unknown."""
    return known(examination.result(probe_packages)) or Packages(complete=False)


def nvidia_here(examination: Examination) -> Nvidia:
    """This machine's, whatever the target is."""
    return known(examination.result(probe_nvidia)) or Nvidia()


def may_use_nvidia_gpu(examination: Examination) -> bool:
    """Whether a smoke test has one to run on."""
    nvidia = nvidia_here(examination)
    return bool(nvidia.visible_gpus) and not (examination.target or nvidia.hung)
