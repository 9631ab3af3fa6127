"""Render evidence as Markdown, HTML, JSON and terminal output. Nothing here affects a verdict."""
