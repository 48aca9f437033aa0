"""Wait out an endpoint that has gone down, or that limits our rate."""

import logging
import time

from ....engine.llm import ModelError, ModelTimeoutError, RateLimitError
from ..phrases import duration

FIRST_PAUSE = 1.0  # seconds; each pause is twice the last
LONGEST_PAUSE = 60.0

logger = logging.getLogger("steploop.campaign")


class Outage:
    """Decides whether to ask the model again, and when. It never sleeps.

    The graph does the waiting where it waits for results, so running trials are still collected.
    `limit` is the longest outage to wait out, in seconds.
    """

    def __init__(self, limit: float = 0) -> None:
        self.notice = ""  # what is being waited for, while the outage lasts
        self._limit = limit
        self._has_answered = False
        self._began: float | None = None
        self._pause = FIRST_PAUSE
        self._next_try: float | None = None

    def answered(self) -> None:
        """Call this after every model call that worked."""
        if self._began is not None:
            logger.warning("The model is back after %s.", duration(time.monotonic() - self._began))
        self._has_answered = True
        self.end()

    def end(self) -> None:
        """The next error will begin a new outage."""
        self._began, self._next_try, self._pause, self.notice = None, None, FIRST_PAUSE, ""

    def wait_out(self, error: ModelError) -> bool:
        """Whether to try again after this error. If so, a pause begins, and a line says so."""
        # An endpoint that has never answered is more likely mistyped than down.
        is_known = self._has_answered or isinstance(error, RateLimitError)
        # A proxy or a tunnel answers 404 while the server behind it restarts.
        may_pass = error.retryable or isinstance(error, ModelTimeoutError) or error.status == 404
        now = time.monotonic()
        began = now if self._began is None else self._began
        left = began + self._limit - now
        if not (is_known and may_pass and left > 0):
            if left <= 0 < self._limit:
                logger.warning("Gave up on the model after %s.", duration(now - began))
            self.notice = ""
            return False
        pause = min(max(self._pause, error.retry_after or 0), left)
        self._began, self._next_try = began, now + pause
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        self.notice = f"Waiting for the model. {error.cause.rstrip('. ')}."
        logger.warning(
            "%s Trying again in %s, for up to %s more ([budget] outage).",
            *(self.notice, duration(pause), duration(left)),
        )
        return True

    @property
    def pause_left(self) -> float | None:
        """The seconds until the next try, or None outside a pause."""
        return None if self._next_try is None else max(self._next_try - time.monotonic(), 0)

    def end_pause_if_due(self) -> None:
        """End a pause that is over. Only this does, so none ends between a router and its node."""
        if self.pause_left == 0:
            self._next_try = None
