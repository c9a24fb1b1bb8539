"""What a pack's `__init__.py` is made of. It is cheap to import, since every manifest is read at every start."""

from envdoctor.model.variants import BACKENDS
from envdoctor.pack import Library, Pack, Package, ReleaseTraits, Vendor, When
