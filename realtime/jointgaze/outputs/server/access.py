"""Who may talk to the server. No I/O happens here."""

import ipaddress
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    token: str | None = field(repr=False)
    origins: frozenset[str] = frozenset()  # other web pages that are let in

    @classmethod
    def for_bind(cls, host: str, token: str | None, origins: Iterable[str] = ()) -> Self:
        """Anything but loopback needs a token, so one is made if none is given."""
        token = token or (None if is_loopback(host) else secrets.token_urlsafe(18))
        return cls(token, frozenset(origin.lower().rstrip("/") for origin in origins))

    def refusal(self, host: str, origin: str | None, token: str) -> tuple[HTTPStatus, str] | None:
        """Why a request with these Host and Origin headers and this token is refused, if it is."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            foreign = origin is not None and urlsplit(origin).netloc.lower() != host.lower()
        except ValueError:
            return HTTPStatus.BAD_REQUEST, "the Host or Origin header is malformed"
        if foreign and str(origin).lower() not in self.origins:
            return HTTPStatus.FORBIDDEN, "other web pages are refused, unless `origins` lists them"
        if self.token is not None:
            if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
                return HTTPStatus.UNAUTHORIZED, "a token is needed"
        elif not is_loopback(name):  # a name that merely resolves here is DNS rebinding
            return HTTPStatus.FORBIDDEN, "without a token, only a loopback Host is served"
        return None
