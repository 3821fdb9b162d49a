"""One folder per operation. docs/architecture.md says what each folder holds.

An operation sees tensors and small named records, never modules, and trusts the layer to have checked them.
"""
