"""From findings to commands: which versions to move to, and the commands for this installer and shell."""
