"""The catalogue, the matrix, and whether a build suits a machine."""

from envdoctor import catalogue
from envdoctor.catalogue import in_stack, mismatch_of, owner_of_binary
from envdoctor.compatibility.builds import Build, Objection, ObjectionKind, builds_for, objections
from envdoctor.compatibility.companions import LAST_NUMPY_1, groups_lacking, is_specialised, needs_numpy_1
from envdoctor.compatibility.machine import Machine, driver_for_cuda, has_dropped, last_branch, machine_of
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import CudaRelease, PackageRelease, TritonRelease
from envdoctor.validation import words
