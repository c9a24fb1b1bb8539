"""The compatibility matrix: TOML tables, each row with its source, behind typed look-ups."""

from envdoctor.matrix.lookups import Matrix, load_matrix
from envdoctor.matrix.schema import MatrixError

__all__ = ["Matrix", "MatrixError", "load_matrix"]
