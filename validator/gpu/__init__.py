"""GPU discovery, locking and telemetry through NVML."""
