"""What the benchmarks, the exports and the checks share."""
