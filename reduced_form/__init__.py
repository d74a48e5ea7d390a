"""Estimators that need no model of behaviour. It never imports JAX."""

import lazy_loader

from reduced_form.namesakes import refuse_namesake

refuse_namesake()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
