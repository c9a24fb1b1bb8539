"""Scripts for the examined interpreter."""
