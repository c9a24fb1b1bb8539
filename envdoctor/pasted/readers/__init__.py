"""A module for each kind of text. Every repeat in their patterns is bounded or anchored, so reading is linear."""
