"""For a pack that follows its system's loader. Checks may not import this."""

from envdoctor.binaries.pe import PeFile
from envdoctor.binaries.process import Binder, Process
from envdoctor.binaries.reading import BinaryError, ForeignBinary
from envdoctor.binaries.search import FoundLibrary, LoaderFault
from envdoctor.probes.gpu_code import probe_gpu_code
from envdoctor.probes.loading.explanation import Copies
from envdoctor.probes.loading.glibc import probe_process
from envdoctor.probes.loading.linking import TORCH_LIBRARY, LinkVerdict, Provider, unlinkable
