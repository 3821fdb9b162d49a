"""Thin modules that check their input, ask a bank for its recipe and hand both to an operation."""
