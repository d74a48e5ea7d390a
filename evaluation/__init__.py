"""Tables, and the checks and expressions over them. It never imports JAX."""

from evaluation.errors import InputError
from evaluation.expressions import Expression
from evaluation.tables import read_table

__all__ = ["Expression", "InputError", "read_table"]
