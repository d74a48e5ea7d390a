"""Precision, compiling, devices, threads and clusters. Nothing here knows of a model."""
