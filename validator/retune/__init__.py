"""Searching again for targets whose published ACF has lost its gain, or that have none."""
