"""Searches that are built on the layers: for events, for a bank, and for audio."""
