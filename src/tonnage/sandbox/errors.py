"""The error that a broken sandbox ends in."""


class SandboxError(Exception):
    """A part could not be fetched or started, or died. The message is written for the user."""
