"""Honest forests, from one tree engine."""
