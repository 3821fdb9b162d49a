"""Benchmarks and the scripts behind the figures in the docs. Run them from the project's root with ``python -m``."""
