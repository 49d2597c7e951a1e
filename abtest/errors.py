"""Errors meant for users. Each holds only its message, so it survives Ray's pickling."""


class AbtestError(Exception):
    """The work could not be finished."""

    exit_status = 1


class InputError(AbtestError):
    """A file, argument or artifact is wrong."""

    exit_status = 2


class RefusedError(InputError):
    """The comparison would be unfair, or no longer matches its lock."""
