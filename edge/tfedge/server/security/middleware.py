"""The checks that each request passes before it is routed, and before its body is read. The default is to refuse."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from tfedge.server.config import ServerConfig, is_loopback
from tfedge.server.responses import build_error_response, check_rate_limit
from tfedge.server.security.auth import (
    ADMIN,
    DISPLAY_COOKIE,
    SESSION_COOKIE,
    Authenticator,
    Principal,
    is_public_request,
)
from tfedge.server.security.rate_limiter import RateLimiter

_SAFE_METHODS = ("GET", "HEAD")
_UPLOAD_PATHS = ("/api/people", "/api/identify", "/api/verify")
_MAX_JSON_BYTES = 2**16
_BURST_S, _MAX_WRONG_TOKENS_PER_MINUTE = 4, 60
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SecurityMiddleware:
    """Checks a request's peer, origin, credentials, rate and size, and adds security headers to its response."""

    def __init__(self, app: ASGIApp, config: ServerConfig, authenticator: Authenticator) -> None:
        self._config, self._authenticator = config, authenticator
        self._proxy_networks = [ipaddress.ip_network(proxy) for proxy in config.proxies]
        self._request_limiter = RateLimiter(config.max_requests_per_s, _BURST_S * config.max_requests_per_s)
        self._wrong_token_limiter = RateLimiter(_MAX_WRONG_TOKENS_PER_MINUTE / 60, _MAX_WRONG_TOKENS_PER_MINUTE)
        self._app = RequestBodyLimitMiddleware(app, _MAX_JSON_BYTES)
        self._upload_app = RequestBodyLimitMiddleware(app, config.max_upload_mb * 2**20)
        self._forwarded_app: ASGIApp = ProxyHeadersMiddleware(self._handle_request, config.proxies)  # type: ignore

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        try:
            self._check_peer(Request(scope))
        except HTTPException as error:
            await build_error_response(error)(scope, receive, send_with_headers)
        else:
            await self._forwarded_app(scope, receive, send_with_headers)

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        app: ASGIApp = self._upload_app if scope["path"] in _UPLOAD_PATHS else self._app
        try:
            _check_origin(request)
            self._check_credentials(request)
        except HTTPException as error:
            app = _build_refusal(request, error)
        await app(scope, receive, send)

    def _check_peer(self, request: Request) -> None:
        """Without a certificate, refuse a peer that bypasses the proxy, and a host name from DNS rebinding."""
        if self._config.certificate:
            return
        if self._proxy_networks:
            address = ipaddress.ip_address(get_client_address(request))
            if not (address.is_loopback or any(address in network for network in self._proxy_networks)):
                raise HTTPException(403, "connect through the proxy; this address is not in the server's proxies")
        elif not is_loopback(_parse_host_name(request.headers.get("host", "localhost"))):
            raise HTTPException(403, "the Host header is not a loopback address; list a proxy in the server's proxies")

    def _check_credentials(self, request: Request) -> None:
        method, path, address = request.method, request.scope["path"], get_client_address(request)
        principals = self._find_principals(request)
        principal = next((candidate for candidate in principals if candidate.permits_request(method, path)), None)
        # Each token has its own bucket, so that no client can block a badge reader at the same address.
        check_rate_limit(self._request_limiter.record_event((address, principal)))
        if is_public_request(method, path):
            return
        has_token = "authorization" in request.headers
        if not principals:
            if has_token:
                check_rate_limit(self._wrong_token_limiter.record_event(address))
            raise HTTPException(
                401, "the token or session is missing, wrong or expired", {"WWW-Authenticate": "Bearer"}
            )
        if principal is None:
            raise HTTPException(403, "this token does not permit this request")
        # Another site cannot add a header without a CORS preflight, which this server never grants.
        if not has_token and method not in _SAFE_METHODS and "x-requested-with" not in request.headers:
            raise HTTPException(403, "a request with a session cookie needs the header X-Requested-With")

    def _find_principals(self, request: Request) -> list[Principal]:
        if (authorization := request.headers.get("authorization")) is not None:
            scheme, _, token = authorization.partition(" ")
            principal = self._authenticator.find_principal(token) if scheme.lower() == "bearer" else None
            return [principal] if principal else []
        display = self._authenticator.find_principal(request.cookies.get(DISPLAY_COOKIE, ""))
        principals = [display] if display and display.role == "display" else []
        has_session = self._authenticator.has_session(request.cookies.get(SESSION_COOKIE, ""))
        return [*principals, ADMIN] if has_session else principals


def get_client_address(request: Request) -> str:
    return request.client.host if request.client else "0.0.0.0"


def _parse_host_name(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""


def _check_origin(request: Request) -> None:
    """Refuse a request that can change state if a browser made it for another origin, even on the same host."""
    if request.method in _SAFE_METHODS:
        return
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        is_same_origin = site in ("same-origin", "none")
    else:
        is_same_origin = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_same_origin:
        raise HTTPException(403, "cross-site requests are refused")


def _build_refusal(request: Request, error: HTTPException) -> Response:
    """Return the response for `error`, or a redirect to the login if a browser is opening a page."""
    is_page = request.scope["path"] == "/" or "text/html" in request.headers.get("accept", "")
    is_navigation = is_page and request.method == "GET" and "authorization" not in request.headers
    return (
        RedirectResponse("/login", 303) if is_navigation and error.status_code == 401 else build_error_response(error)
    )
