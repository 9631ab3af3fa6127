"""This directory is on the user's PYTHONPATH, so its modules' names must not shadow theirs."""
