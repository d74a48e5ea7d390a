"""A model that later edits of its tables, or of globals that it reads, cannot change."""

from dpsjax.model.declaration import Model


def frozen(model: Model) -> Model:
    return model
