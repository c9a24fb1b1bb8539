"""Facts, findings and reports: frozen, typed, and serialisable."""
