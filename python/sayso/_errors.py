"""Every way in which a call does not return."""

from ._actions import Action


class Error(Exception):
    """Its text is fit for a model, except that of `Refused`, and of `Unavailable` with no action."""

    def __init__(self, message: str, action: Action | None = None, reason: str | None = None) -> None:
        super().__init__(message)
        self.action = action
        self.reason = action.reason if action else reason

    @property
    def id(self) -> str | None:
        """The action's id, as `approve` and `sayso explain` take it."""
        return self.action.id if self.action else None


class Denied(Error):
    """Nothing ran. `reason` has the code."""


class Waiting(Error):
    """Nothing ran yet. Once a person has approved `id`, make the same call again."""


class OutcomeUnknown(Error):
    """The write may have happened. It is not run again until somebody reconciles it."""


class Failed(Error):
    """The tool answered with an error. A governed function raises it to say so."""


class AlreadyRan(Error):
    """This is a repeat of a call that succeeded, and its result is not kept."""


class Unavailable(Error):
    """Nothing ran, because sayso, its store or the tool's server is down."""


class Refused(Error):
    """The request itself is wrong: its token, its form or the config."""
