"""For a pack that follows its system's loader. Checks may not import this."""

from envdoctor.binaries.binding import Binder
from envdoctor.binaries.faults import LibraryNotFound, LoaderFault, MissingVersions, UndefinedSymbols, UnusableFile
from envdoctor.binaries.pe import PeFile
from envdoctor.binaries.process import Process
from envdoctor.binaries.reading import ElfError, ForeignBinary
from envdoctor.binaries.search import FoundLibrary
from envdoctor.probes.extensions.discovery import TORCH_LIBRARY
from envdoctor.probes.extensions.linking import LinkVerdict, Provider, unlinkable
from envdoctor.probes.gpu_code import probe_gpu_code
from envdoctor.probes.loading import probe_process
from envdoctor.probes.loading.copies import Copies
