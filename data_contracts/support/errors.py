"""The one exception that stands for an expected failure."""


class GdfmError(Exception):
    """A failure that the user can put right. Its message names the cause and the remedy."""


class BusyError(GdfmError):
    """Another process is at work on the same folder."""
