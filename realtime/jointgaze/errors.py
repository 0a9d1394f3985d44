"""The error that jointgaze raises for a cause that the user can act on."""


class JointgazeError(Exception):
    """An input, output, option or back end cannot be used; the message names the cause."""
