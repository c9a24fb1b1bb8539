"""Follows devices through Python source, without running it.

One object walks a module. Its class is built up file by file, each on the one before: `state`, `expressions`, `calls`
and `statements`. What it computes with is in `values` and `conditions`. `prefilter` spares most files the walk, and
`siblings` carries values from one module to another.
"""
