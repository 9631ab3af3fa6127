"""Read and write a run's files: evidence, the log, provenance and the published ACF."""
