"""Does this build suit this machine? The checks, the planner and `recommend` all ask here."""
