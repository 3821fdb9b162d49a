"""What everything else builds on: scales, the gammatone's maths, named parameters, events, checks and files."""
