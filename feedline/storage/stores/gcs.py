"""Google Cloud Storage. Arrow's own reads each start a download of the whole object, while they hold the GIL."""

import datetime
import threading
import urllib.parse
from collections.abc import Callable
from typing import Any

from feedline.common.errors import warn_once
from feedline.storage.stores.arrow import options_of
from feedline.storage.stores.base import Info
from feedline.storage.stores.direct import Direct
from feedline.storage.stores.web import Getter

_PATIENCE = datetime.timedelta(seconds=15)  # for how long Arrow retries. Its own choice is a quarter of an hour
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_only"


def _source_of_tokens(options: dict[str, Any]) -> Callable[[], str] | None:
    """What gives the present access token, or "" for none. It is None itself if only Arrow can get one."""
    if options["target_service_account"]:
        return None
    if options["anonymous"] or options["access_token"]:
        return lambda: options["access_token"] or ""
    try:
        import google.auth
        from google.auth.transport.requests import Request

        credentials, lock = google.auth.default([_SCOPE])[0], threading.Lock()
    except ImportError:
        warn_once(
            "Without the package google-auth, reads from Google Cloud Storage are slow and hold up other threads."
        )
        return None
    except Exception:  # it finds no credentials
        return None

    def token() -> str:
        with lock:
            try:
                if not credentials.valid:
                    credentials.refresh(Request())
            except Exception as error:
                raise PermissionError(str(error)) from None
            return str(credentials.token)

    return token


class _Downloader(Getter):
    browsing = False

    def __init__(self, options: dict[str, Any], token: Callable[[], str]) -> None:
        self._origin = f"{options['scheme'] or 'https'}://{options['endpoint_override'] or 'storage.googleapis.com'}"
        self._token = token

    def prepared(self, path: str) -> tuple[str, dict[str, str]]:
        bucket, name = (urllib.parse.quote(part, "") for part in path.split("/", 1))
        headers = {"Authorization": f"Bearer {token}"} if (token := self._token()) else {}
        return f"{self._origin}/storage/v1/b/{bucket}/o/{name}?alt=media", headers


class Gcs(Direct):
    def __init__(self, filesystem: Any, root: str) -> None:
        self._options = options_of(filesystem)
        patience = {"retry_time_limit": self._options["retry_time_limit"] or _PATIENCE}
        super().__init__(filesystem.__reduce__()[0](self._options | patience), root)

    def getter(self) -> Getter | None:
        return _Downloader(self._options, token) if (token := _source_of_tokens(self._options)) else None

    def open(self, path: str, known: Info) -> Any:
        """The download that comes with an open file is moved to the last byte, where it costs nothing more."""
        (handle := super().open(path, known)).seek(max(0, known.size - 1))
        return handle
