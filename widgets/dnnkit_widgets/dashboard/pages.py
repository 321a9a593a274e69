"""Whether any browser page still shows a dashboard."""

import time
from typing import Any

_REOPEN_SECONDS = 2.0  # Moving a cell closes its view and opens a new one.
_SILENT_SECONDS = 15.0


class Pages:
    """The pages that show one view, from the messages of kernel-link.js.

    A page normally says when it closes. A page that crashed, lost its connection or never opened
    is noticed because it confirms no frames. A background tab confirms none either, so it says
    that it is hidden, and then counts as open.
    """

    def __init__(self) -> None:
        self.are_gone = False
        self._is_hidden: dict[str, bool] = {}  # for each open page
        self._closed_at: float | None = None  # when the last page closed
        self._heard_at = time.monotonic()

    def __len__(self) -> int:
        return len(self._is_hidden)

    def expect_page(self) -> None:
        """Allow time for a page to open. Call this when the view is displayed."""
        self.are_gone, self._closed_at, self._heard_at = False, None, time.monotonic()

    def on_message(self, message: dict[str, Any]) -> None:
        if message["kind"] == "closed":
            self._is_hidden.pop(message["page"], None)
            self._closed_at = None if self._is_hidden else time.monotonic()
        else:
            self._is_hidden[message["page"]] = message.get("hidden", False)
            self.expect_page()

    def check(self, silent: bool) -> None:
        """`silent` means that confirmations are missing although the kernel could receive them."""
        now = time.monotonic()
        if not silent or any(self._is_hidden.values()):
            self._heard_at = now
        have_closed = self._closed_at is not None and now > self._closed_at + _REOPEN_SECONDS
        if have_closed or now > self._heard_at + _SILENT_SECONDS:
            self.are_gone = True
