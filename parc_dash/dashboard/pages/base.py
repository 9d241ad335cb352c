"""What a page declares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from dash.development.base_component import Component

from parc_dash.dashboard.state import State


@dataclass(frozen=True)
class Page:
    """A page of the app."""

    path: str
    title: str
    layout: Callable[[State], Component]
    defaults: Mapping[str, str] = field(default_factory=dict)
    """URL keys that hold unless the URL says otherwise."""
    persistent_keys: Sequence[str] = ()
    """The settings that survive a change of example, by URL key."""
