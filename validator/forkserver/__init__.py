"""Fork Python commands from a server that has already run their slow imports."""
