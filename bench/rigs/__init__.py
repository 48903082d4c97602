"""What the benchmarks and some tests share: their inputs, stages and servers."""
