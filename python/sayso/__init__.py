"""The client of sayso, a reference monitor for AI agents. It carries calls, and holds no rule of its own."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._actions import Action, Tool
from ._errors import AlreadyRan, Denied, Error, Failed, OutcomeUnknown, Refused, Unavailable, Waiting
from ._gate import Child, Gate
from ._refining import Draft, Progress, Refiner
from ._starting import connect, local

__all__ = [
    "Action",
    "AlreadyRan",
    "Child",
    "Denied",
    "Draft",
    "Error",
    "Failed",
    "Gate",
    "OutcomeUnknown",
    "Progress",
    "Refiner",
    "Refused",
    "Tool",
    "Unavailable",
    "Waiting",
    "connect",
    "local",
]

if TYPE_CHECKING:
    from . import agno as agno
    from . import crewai as crewai
    from . import langgraph as langgraph
    from . import llamaindex as llamaindex
else:

    def __getattr__(name):
        """An adapter imports its framework, so it is loaded only when it is named."""
        if name in ("agno", "crewai", "langgraph", "llamaindex"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module 'sayso' has no attribute '{name}'")
