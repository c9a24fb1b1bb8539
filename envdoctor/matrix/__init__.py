"""The compatibility matrix: TOML tables, each row with its source, behind typed look-ups."""

from envdoctor.matrix.lookups import Matrix, load_matrix

__all__ = ["Matrix", "load_matrix"]
