"""What a frozen method may say about the people from whom it learned."""

from typing import Any

FEWEST_PEOPLE = 3  # behind any stored mean; of two, each could work out the other's value


class Private(dict[str, Any]):
    """A method's state that holds single people's values, and so is stored apart from the rules."""
