"""The console's routes: the page's files, its questions, and its orders."""

import mimetypes
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from hopq import Client, Forbidden, HopqError, InvalidInput, NotFound, Unreachable
from hopq.console import questions
from hopq.console.answers import Answers
from hopq.console.guard import HostGuard, TokenGuard, refusal
from hopq.console.lanes import Lane
from hopq.console.orders import Order
from hopq.console.tail import Output

_QUESTIONS: dict[str, type[questions.Question]] = {
    "cluster": questions.Cluster,
    "shares": questions.Shares,
    "jobs": questions.Jobs,
    "job": questions.Job,
    "progress": questions.Progress,
    "ranges": questions.Ranges,
    "tasks": questions.Tasks,
    "task": questions.Task,
    "history": questions.History,
    "node": questions.Node,
    "timeline": questions.Timeline,
    "output": Output,
}
_STATUSES = {InvalidInput: 400, Forbidden: 403, NotFound: 404}
_PATIENCE = 1.0
_ORDER_BYTES = 4 * 2**20
_JSON = "application/json"


class Console:
    """`app` is the ASGI application. `names` are the host names that it answers to."""

    def __init__(self, connect: Callable[[], Client], token: str, names: Collection[str]) -> None:
        self._quick = Lane(connect, 3)
        self._slow = Lane(connect, 2)
        self._output = Lane(connect, 4)
        self._orders = Lane(connect, 1)
        self._answers = Answers(_PATIENCE)
        # Windows takes these from its registry, where they are often wrong.
        for kind, ending in ("text/javascript", ".js"), ("text/css", ".css"):
            mimetypes.add_type(kind, ending)
        api = [Route(f"/{name}", self._answering(kind)) for name, kind in _QUESTIONS.items()]
        api.append(Route("/orders", self._obey, methods=["POST"]))
        routes = [
            Mount("/api", routes=api, middleware=[Middleware(TokenGuard, token)]),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
        expected = dict.fromkeys((HopqError, ValidationError, ClientDisconnect), _explain)
        self.app: ASGIApp = HostGuard(Starlette(routes=routes, exception_handlers=expected), names)

    def close(self) -> None:
        for lane in self._quick, self._slow, self._output, self._orders:
            lane.close()

    def _answering(
        self, kind: type[questions.Question]
    ) -> Callable[[Request], Awaitable[Response]]:
        lane = self._output if kind is Output else self._slow if kind.slow else self._quick

        async def answer(request: Request) -> Response:
            question = kind.model_validate(dict(request.query_params))
            body = await self._answers.get(
                question, lane, lambda client: to_json(question.ask(client))
            )
            return Response(status_code=202) if body is None else Response(body, media_type=_JSON)

        return answer

    async def _obey(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > _ORDER_BYTES:
                return refusal(413, "the request is larger than 4M; select fewer at a time")
        order = Order.model_validate_json(body)
        try:
            return Response(to_json(await self._orders.run(order.carry_out)), media_type=_JSON)
        finally:
            self._answers.forget()


async def _explain(_request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return refusal(400, ": ".join([*map(str, problem["loc"][:1]), problem["msg"]]))
    if isinstance(error, Unreachable):
        return refusal(503, str(error), away=error.part)
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 409)
    return refusal(status, str(error))
