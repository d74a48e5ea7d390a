"""The dynamic schooling model, declared through the public `Model`."""
