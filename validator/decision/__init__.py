"""Compute a verdict from samples. This package reads no file or clock, and starts no process."""
