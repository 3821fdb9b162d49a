"""What the tests share with the benchmarks and the studies: data, peers and measures."""
