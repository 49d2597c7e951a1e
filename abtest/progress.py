"""How long work tells its caller what it is doing."""


class Progress:
    """Silent. Subclass it to listen."""

    def say(self, message: str) -> None:
        """A step began, or something happened that the user should know."""

    def count(self, arm: str, done: int, planned: int | None, validity: float | None) -> None:
        """An arm's trials so far, over all loads. A soak by time has no planned number."""


SILENT = Progress()
