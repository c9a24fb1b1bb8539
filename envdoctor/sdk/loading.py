"""For a pack that follows its system's loader. Checks may not import this."""

from envdoctor.binaries.faults import LoaderFault
from envdoctor.binaries.pe import PeFile
from envdoctor.binaries.process import Binder, Process
from envdoctor.binaries.reading import BinaryError, ForeignBinary
from envdoctor.binaries.search import FoundLibrary
from envdoctor.probes.gpu_code import probe_gpu_code
from envdoctor.probes.loading.explanation import Copies, fault_facts
from envdoctor.probes.loading.glibc import probe_process
from envdoctor.probes.loading.linking import TORCH_LIBRARY, LinkVerdict, Provider, unlinkable
