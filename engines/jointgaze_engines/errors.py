"""The error that this package raises for a cause that the user can act on."""


class EngineError(Exception):
    """Weights, labels or a back end cannot be used; the message names the cause."""
