"""Rows as people, the states that they can reach, and tiles of that work."""
