"""Building, benchmarking and checking one target's arms under controlled conditions."""
