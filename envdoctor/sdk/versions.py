"""Versions, wheel variants and GPU architectures."""

from envdoctor.matrix.archs import expand_archs, how_it_runs, parse_sm, sm_number
from envdoctor.model.variants import (
    BACKENDS,
    VENDOR_TRITONS,
    Backend,
    is_official,
    is_other_vendors,
    parse_variant,
    release_of_variant,
    variant_of,
)
from envdoctor.model.versions import canonical_name, is_older, major, minor, public, release, satisfies
