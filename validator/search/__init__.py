"""Scoring candidates for a search."""
