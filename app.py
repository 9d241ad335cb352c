"""The WSGI entry point: `gunicorn app:server --preload`. `python app.py` runs `parc-dash`."""

from parc_dash.cli import main
from parc_dash.dashboard.app import create_app

app = create_app()
server = app.server

if __name__ == "__main__":
    main()
