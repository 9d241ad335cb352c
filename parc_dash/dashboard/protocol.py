"""The JSON messages between the browser and the server, which validates each request."""

from typing import Annotated, TypedDict

import pydantic

from parc_dash.dashboard.context import DragTarget
from parc_dash.dashboard.panels.base import PanelContent

Name = Annotated[str, pydantic.Field(max_length=64)]
Names = Annotated[list[Name], pydantic.Field(max_length=40)]


class QueryRequest(pydantic.BaseModel, frozen=True):
    """A request that carries the query of a page's URL."""

    query: Annotated[dict[str, str], pydantic.Field(max_length=200)]


class ValidationResponse(TypedDict):
    """The response of `/check` to a `QueryRequest`."""

    errors: dict[str, str]
    """The reason for each key whose value is rejected."""
    values: dict[str, str]
    """Every setting in canonical form."""


class PageRequest(QueryRequest, frozen=True):
    """The input of the Dash callback that renders a page."""

    path: str


class PageMetadata(TypedDict):
    """The output of that callback, with the page's layout."""

    title: str
    defaults: dict[str, str]
    """The page's values for keys that the URL lacks."""
    values: dict[str, str]
    """The initial value of every setting."""
    rejected_keys: list[str]
    """The keys whose values in the URL are invalid."""
    persistent_keys: list[str]
    """The settings that are kept when the preset changes."""
    source_keys: list[str]
    """The keys that select the recordings."""
    column_sizes: dict[str, tuple[int, int, float]]
    """The width, height and font scale of an exported figure, by journal column."""
    frame_counts: list[int]
    """The cumulative number of frames at each level of the sweep."""


class _PanelSelection(QueryRequest, frozen=True):
    tab: Name
    panels: Names


class PanelsRequest(_PanelSelection, frozen=True):
    """A request to `/panels`. See `RequestContext` for `drag_target`, `switches` and `retry`."""

    drag_target: DragTarget = "none"
    switches: Annotated[dict[Name, bool], pydantic.Field(max_length=40)] = {}
    retry: Names = []
    etags: Annotated[dict[Name, str], pydantic.Field(max_length=40)] = {}
    """By panel name, the `etag` of its last response, if that was for the same query."""


class TaskStatus(TypedDict):
    """The progress of an unfinished task, from the fields of `Task` and `JobProgress`."""

    name: str
    label: str
    uses_parameter: bool
    is_slow: bool
    """Whether the page shows a progress bar and a Cancel button for it."""
    status: str
    fraction: float
    queue_position: int
    message: str
    is_final: bool


class PanelResponse(TypedDict):
    """One panel's part of a `PanelsResponse`."""

    content: PanelContent | None
    unchanged: bool
    """Whether `content` is omitted because the request had this `etag`."""
    etag: str
    """Identifies the progress of all of the panel's tasks."""
    tasks: list[TaskStatus]
    pending: bool
    poll_ms: int
    """The delay before the next poll, or 0 if no job is queued or running."""


class PanelsResponse(TypedDict):
    """The response to a `PanelsRequest`."""

    panels: dict[str, PanelResponse]
    notices: list[str]
    sweep_id: str
    """Identifies the sweep for this state; empty until one can be computed."""
    throttle_ms: int
    """The minimum interval between the requests of a drag."""


class SweepRequest(_PanelSelection, frozen=True):
    """A request to `/sweep` for one refinement level."""

    level: pydantic.NonNegativeInt


class SweepPending(TypedDict):
    """The response to a `SweepRequest` whose level is not ready."""

    poll_ms: int | None
    """The delay before the next poll, or None if the level will not be computed."""
