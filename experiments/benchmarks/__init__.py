"""Speed and memory, each beside a peer."""
