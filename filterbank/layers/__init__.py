"""Thin modules that check their input, ask a bank for its filters and hand both to an engine."""
