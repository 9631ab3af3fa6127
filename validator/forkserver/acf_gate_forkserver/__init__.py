"""The fork server and its children: standard library only, in the user's Python (3.9 or later)."""
