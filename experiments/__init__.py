"""Benchmarks, studies, examples and configs. Run them from the project's root with ``python -m``."""
