"""Plumbing: processes, git, files, templates, and keeping secrets out of text."""
