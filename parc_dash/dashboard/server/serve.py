"""Listening for browsers: with gunicorn, or with waitress on Windows."""

import os
import signal
import socket
import sys
import tempfile
from urllib.parse import quote

import flask
lazy import waitress
lazy from gunicorn.app.base import BaseApplication
lazy from gunicorn.arbiter import Arbiter

from parc_dash.dashboard.server import dispatch
from parc_dash.dashboard.server.auth import get_access_key, is_loopback
from parc_dash.dashboard.server.config import get_config
from parc_dash.exceptions import ParcError
lazy from parc_dash.dashboard.app import create_app


def serve(host: str | None, port: int | None) -> None:
    """Print the address and serve until interrupted. Arguments override the environment."""
    given = {"PARC_HOST": host, "PARC_PORT": port}
    os.environ.update({name: str(value) for name, value in given.items() if value is not None})
    get_config.cache_clear()
    settings = get_config()
    dispatch.start_local_supervisor()  # first, so that its imports overlap with those of the app
    server = create_app().server
    listener = _open_listener(settings.host, settings.port, insist="PARC_PORT" in os.environ)
    name = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
    name = f"[{name}]" if ":" in name else name
    address = f"http://{name}:{listener.getsockname()[1]}{settings.prefix}"
    if not settings.open_access and (settings.access_key or not is_loopback(settings.host)):
        address += f"?key={quote(get_access_key())}"
    print(f"parc-dash is at {address}", flush=True)
    if settings.port not in (0, listener.getsockname()[1]):
        print(f"Port {settings.port} is taken, perhaps by another parc-dash.", file=sys.stderr)
    (_run_waitress if sys.platform == "win32" else _run_gunicorn)(server, listener)


def _run_waitress(server: flask.Flask, listener: socket.socket) -> None:
    tempfile.tempdir = str(get_config().data_directory)  # waitress spools request bodies there
    waitress.serve(
        server,
        sockets=[listener],
        server_name=listener.getsockname()[0],  # by which the access rules know a local server
        threads=8 * get_config().workers,
        connection_limit=500,  # a browser holds six, and Windows can watch 512
        channel_timeout=15,
        cleanup_interval=5,
        clear_untrusted_proxy_headers=False,  # the app weighs them itself
    )


def _open_listener(host: str, port: int, *, insist: bool) -> socket.socket:
    """Bind the port, or if none was asked for and the usual one is taken, any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if not insist:
            return _open_listener(host, 0, insist=True)
        raise ParcError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


def _run_gunicorn(server: flask.Flask, listener: socket.socket) -> None:
    options = {
        "bind": f"fd://{listener.detach()}",
        "workers": get_config().workers,
        "worker_class": "gthread",
        "threads": 8,
        "limit_request_line": 8190,  # the most that it allows
        "loglevel": "warning",
        "graceful_timeout": 2,
        "control_socket_disable": True,
        "worker_tmp_dir": "/dev/shm" if os.access("/dev/shm", os.W_OK) else None,
    }

    class Application(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> flask.Flask:
            return server

    detached = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN  # as under nohup

    class Master(Arbiter):  # type: ignore[misc]
        def handle_hup(self) -> None:
            """End with the terminal. gunicorn itself would take the signal for a reload."""
            if not detached:
                self.handle_term()

    Master(Application()).run()
