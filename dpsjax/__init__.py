"""Estimates dynamic structural models in seconds, and says whether to trust them."""

import lazy_loader

from dpsjax.namesakes import refuse_namesakes

refuse_namesakes()

__version__ = "0.1.0.dev0"

# The stub's names are imported on first use, so that `dpsjax --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
