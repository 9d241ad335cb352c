"""Who may use the server, and which visitor a request belongs to."""

import hashlib
import hmac
import ipaddress
import logging
import re
import secrets
from functools import cache
from urllib.parse import urlencode, urlsplit

import flask
from filelock import FileLock
from werkzeug.wrappers import Response

from parc_dash.dashboard.server.config import get_config

_KEY_COOKIE, _VISITOR_COOKIE = "parc_access", "parc_visitor"
_COOKIE_MAX_AGE = 400 * 24 * 3600
"""In seconds; the longest that browsers allow."""
_LOGIN_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>parc-dash</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<main style="font: 1.1rem system-ui; max-width: 26rem; margin: 20vh auto; padding: 1rem">
<h1>parc-dash</h1><p>{message}</p>
<form method="post"><label>Access key <input name="key" type="password" autofocus></label>
<button>Enter</button></form></main></html>"""


def install_access_control(server: flask.Flask, script_hashes: list[str]) -> None:
    """Put every route of `server` behind the access rules, and add the security headers."""
    policy = (
        f"default-src 'self'; script-src 'self' {' '.join(script_hashes)}; "
        "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
        "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
    )
    server.before_request_funcs.setdefault(None, []).insert(0, _authorize_request)

    @server.after_request
    def finish(response: flask.Response) -> flask.Response:
        response.headers.setdefault("Content-Security-Policy", policy)
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "same-origin"
        # Renewed on every use, since it is the only proof of ownership of the visitor's uploads.
        if "visitor_token" in flask.g and not response.cache_control.max_age:
            _set_cookie(response, _VISITOR_COOKIE, flask.g.visitor_token)
        return response


def get_visitor_id() -> str:
    """Return a name for this browser that cannot be guessed and does not reveal its cookie."""
    token = flask.request.cookies.get(_VISITOR_COOKIE, "")
    if not re.fullmatch(r"[\w-]{43}", token):
        token = secrets.token_urlsafe(32)
    return _hash_text(flask.g.setdefault("visitor_token", token))[:32]


def is_loopback(host: str) -> bool:
    """Tell whether a host name or address can only mean this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


@cache
def get_access_key() -> str:
    """Return the configured key, or one that is generated once and then kept."""
    if get_config().access_key:
        return get_config().access_key
    path = get_config().data_directory / "access-key"
    with FileLock(f"{path}.lock"):
        if not path.exists() or not path.read_text():
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(15))
        return path.read_text()


def _authorize_request() -> Response | tuple[str, int] | None:
    request, settings = flask.request, get_config()
    if request.path in ("/healthz", f"{settings.prefix}healthz"):
        return flask.Response("OK", mimetype="text/plain")
    if request.method == "POST" and _is_cross_site():
        return "Requests from other sites are refused. A proxy must pass on the Host header.", 403
    # The server sets SERVER_NAME to the address that it listens on.
    addresses = (settings.host, request.environ["SERVER_NAME"], request.remote_addr or "")
    if settings.open_access:
        refusal = None
    elif settings.access_key or not all(map(is_loopback, addresses)):
        refusal = _require_key()
    elif not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
        return "Unknown host. Behind a proxy, set PARC_ACCESS_KEY or PARC_OPEN_ACCESS.", 400
    else:
        refusal = None
    if refusal is None and "text/html" in request.headers.get("Accept", ""):
        get_visitor_id()  # so that the page's first, parallel requests all carry one cookie
    return refusal


def _is_cross_site() -> bool:
    """Go by Sec-Fetch-Site, or on plain HTTP, where browsers leave that out, by Origin."""
    headers = flask.request.headers
    if "Sec-Fetch-Site" in headers:
        return headers["Sec-Fetch-Site"] in ("cross-site", "same-site")
    if "Origin" not in headers:
        return False
    origin = headers["Origin"].partition("://")[2].lower()
    own = headers.get("X-Forwarded-Host", flask.request.host).lower()
    portless = "X-Forwarded-For" in headers and origin.rpartition(":")[0] == own  # nginx's $host
    return origin != own and not portless


def _require_key() -> Response | tuple[str, int] | None:
    request, expected = flask.request, _hash_text(get_access_key())
    offered = request.args.get("key")
    if request.mimetype == "application/x-www-form-urlencoded":
        offered = request.form.get("key", offered)
    if offered is not None and hmac.compare_digest(_hash_text(offered.strip()), expected):
        rest = urlencode({name: value for name, value in request.args.items() if name != "key"})
        path = "/" + request.path.lstrip("/\\")  # never //host, which would leave this site
        response = flask.redirect(f"{path}?{rest}" if rest else path, 303)
        _set_cookie(response, _KEY_COOKIE, expected)
        return response
    if hmac.compare_digest(request.cookies.get(_KEY_COOKIE, "").encode(), expected.encode()):
        return None
    _log_generated_key()
    message = "That key is wrong." if offered else "Enter the key that you were given."
    return _LOGIN_PAGE.format(message=message), 401


@cache
def _log_generated_key() -> None:
    """Tell the operator the generated key, which `gunicorn app:server` has not printed."""
    if not get_config().access_key:
        link = f"{get_config().prefix}?key={get_access_key()}"
        logging.getLogger(__name__).warning("Visitors need this link: %s", link)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _set_cookie(response: Response, name: str, value: str) -> None:
    secure = flask.request.is_secure or flask.request.headers.get("X-Forwarded-Proto") == "https"
    response.set_cookie(
        name,
        value,
        _COOKIE_MAX_AGE,
        path=get_config().prefix,
        secure=secure,
        httponly=True,
        samesite="Lax",
    )
