"""The console's routes: the page's files, the queries, and the actions."""

import mimetypes
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from broker.protocol.base import build_all
from hopq import Client, Forbidden, HopqError, InvalidInput, NotFound, Unreachable
from hopq.console import queries
from hopq.console.actions import ActionRequest
from hopq.console.client_pool import ClientPool
from hopq.console.guard import HostGuard, TokenGuard, refusal
from hopq.console.query_cache import QueryCache
from hopq.console.screens import ScreenQuery, Screens
from hopq.console.tail import OutputQuery, StreamQuery
from hopq.console.usage import UsageQuery

Q = TypeVar("Q", bound=queries.Query)

_QUERIES: dict[str, type[queries.Query]] = {
    "cluster": queries.ClusterQuery,
    "shares": queries.SharesQuery,
    "partitions": queries.PartitionsQuery,
    "projects": queries.ProjectsQuery,
    "reservations": queries.ReservationsQuery,
    "usage": UsageQuery,
    "jobs": queries.JobsQuery,
    "job": queries.JobQuery,
    "outlines": queries.OutlinesQuery,
    "progress": queries.ProgressQuery,
    "suggestions": queries.SuggestionsQuery,
    "ranges": queries.RangesQuery,
    "tasks": queries.TasksQuery,
    "task": queries.TaskQuery,
    "usage_history": queries.UsageHistoryQuery,
    "history": queries.HistoryQuery,
    "node": queries.NodeQuery,
    "timeline": queries.TimelineQuery,
    "output": OutputQuery,
}
_STATUSES = {InvalidInput: 400, Forbidden: 403, NotFound: 404}
_PATIENCE = 1.0
_ACTION_BYTES = 4 * 2**20
_JSON = "application/json"


class Console:
    """The web application, in `app`. `names` are the host names that it answers to."""

    def __init__(self, connect: Callable[[], Client], token: str, names: Collection[str]) -> None:
        build_all()  # the answers are serialized from parts of the scheduler's replies
        # Separate pools, so that slow queries cannot delay quick ones, or an action.
        self._quick = ClientPool(connect, 3)
        self._slow = ClientPool(connect, 2)
        self._output = ClientPool(connect, 4)
        self._actions = ClientPool(connect, 1)
        self._cache = QueryCache(_PATIENCE)
        # Windows takes these types from its registry, where they are often wrong.
        for kind, ending in ("text/javascript", ".js"), ("text/css", ".css"):
            mimetypes.add_type(kind, ending)
        api = [
            Route(f"/{name}", self._answering(kind, kind.ask)) for name, kind in _QUERIES.items()
        ]
        api.append(Route("/screen", self._answering(ScreenQuery, Screens().answer)))
        api.append(Route("/orders", self._act, methods=["POST"]))
        routes = [
            Mount("/api", routes=api, middleware=[Middleware(TokenGuard, token)]),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
        expected = dict.fromkeys((HopqError, ValidationError, ClientDisconnect), _explain)
        self.app: ASGIApp = HostGuard(Starlette(routes=routes, exception_handlers=expected), names)

    def close(self) -> None:
        for pool in self._quick, self._slow, self._output, self._actions:
            pool.close()

    def _answering(
        self, kind: type[Q], ask: Callable[[Q, Client], object]
    ) -> Callable[[Request], Awaitable[Response]]:
        pool = self._slow if kind.slow else self._quick
        if issubclass(kind, StreamQuery):
            pool = self._output

        async def answer(request: Request) -> Response:
            query = kind.model_validate(dict(request.query_params))
            body = await self._cache.get(query, pool, lambda client: to_json(ask(query, client)))
            return Response(status_code=202) if body is None else Response(body, media_type=_JSON)

        return answer

    async def _act(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > _ACTION_BYTES:
                return refusal(413, "the request is larger than 4M; select fewer at a time")
        action = ActionRequest.model_validate_json(body)
        try:
            return Response(to_json(await self._actions.run(action.carry_out)), media_type=_JSON)
        finally:
            self._cache.forget()


async def _explain(_request: Request, error: Exception) -> Response:
    """Turns an expected error into a JSON response."""
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return refusal(400, ": ".join([*map(str, problem["loc"][:1]), problem["msg"]]))
    if isinstance(error, Unreachable):
        return refusal(503, str(error), away=error.part)
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 409)
    return refusal(status, str(error))
