"""Decodes deliveries. A large request is decoded in the background, before its turn comes."""

import re
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from actors.access.envelope import Envelope, Rejected, open_envelope
from actors.access.validation import check_job
from actors.background import Background
from actors.journal.interface import JournalReader
from actors.model.settings import CurrentSettings, SchedulerSettings
from actors.scheduler.admission import admit
from broker.protocol import addresses
from broker.protocol.requests import Action, Refuse, Submit
from broker.transport import Delivery

_LARGE_BYTES = 2**15
# A short request can be slow too: it may hold a compressed list, refer to the steps of a large job,
# or have ranges with a step that interleave. A false match costs only the hop to another thread.
_MAY_BE_SLOW = re.compile(rb'"(?:items|once|after_each)"|-[0-9]+ *: *[0-9]+ *,')


class Decoder:
    """Opens envelopes.

    Ask `is_ready` about each request until it says yes, and then `open` it. A batch may hold the
    same request twice, so `forget` each only when all have been opened.
    """

    def __init__(self, background: Background, settings: CurrentSettings) -> None:
        self._background = background
        self._settings = settings
        self._decoding: dict[tuple[str, bytes], Future[Envelope]] = {}  # by address and body

    def is_ready(self, delivery: Delivery) -> bool:
        is_slow = len(delivery.body) >= _LARGE_BYTES or _MAY_BE_SLOW.search(delivery.body)
        if not is_slow or delivery.address == addresses.ACCOUNTS:
            return True
        if (key := (delivery.address, delivery.body)) not in self._decoding:
            prepare = partial(self._prepare, delivery, self._settings())
            self._decoding[key] = self._background.run(prepare)
        return self._decoding[key].done()

    def open(self, delivery: Delivery) -> Envelope:
        """Raises Rejected. The delivery's user may be another name than `is_ready` saw."""
        decoding = self._decoding.get((delivery.address, delivery.body)) if self._decoding else None
        error = decoding.exception() if decoding else None
        if isinstance(error, Rejected) and delivery.user:
            raise error.sent_by(delivery.user)
        if decoding is None or error or not delivery.user:
            return open_envelope(delivery)
        if (prepared := decoding.result()).user != delivery.user:  # so its checks do not hold
            prepared = replace(prepared, parts=None, admission=None, refusal=None)
        return replace(prepared, delivery=delivery, user=delivery.user)

    def forget(self, delivery: Delivery) -> None:
        """Drops what was decoded for a delivery."""
        if self._decoding:
            self._decoding.pop((delivery.address, delivery.body), None)

    def forget_all(self) -> None:
        """Drops all that was decoded, because it was checked against settings that have changed."""
        self._decoding.clear()

    def _prepare(
        self, delivery: Delivery, settings: SchedulerSettings, journal: JournalReader
    ) -> Envelope:
        """Also does the other slow work on a request, which holds for this sender alone."""
        envelope = open_envelope(delivery)
        parts = envelope.split()
        for part in parts:
            if isinstance(request := part.message, Submit):
                try:
                    check_job(request.job, journal.state, settings)
                    part.admission = admit(request.job, part.user, settings)
                except Refuse as refusal:
                    part.refusal = refusal
            elif isinstance(request, Action):
                for selector in request.ids:
                    str(selector)  # a selector keeps its text
        return replace(envelope, parts=parts)
