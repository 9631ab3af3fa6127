"""Statistics on paired benchmark processes, independent of the acceptance criteria."""
