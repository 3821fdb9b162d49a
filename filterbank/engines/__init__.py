"""The ways to run filters. An engine sees tensors only, and trusts the layer that called it to have checked them."""
