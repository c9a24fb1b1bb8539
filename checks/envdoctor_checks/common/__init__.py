"""What the checks of several packs share. It is no pack."""
