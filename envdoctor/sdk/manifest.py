"""What a pack's `__init__.py` is made of. It is cheap to import, since every manifest is read at every start."""

from envdoctor.model.capability import Basis
from envdoctor.model.fact import known
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.variants import BACKENDS
from envdoctor.pack import Library, Pack, Package, ReleaseTraits, Vendor, When
