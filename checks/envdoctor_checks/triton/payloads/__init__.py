"""Scripts for a child process: Python 3.8+, and no import of envdoctor."""
