"""One target's settings, and how they are read from a file, flags and inputs."""
