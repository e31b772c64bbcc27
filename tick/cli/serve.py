"""`tick serve`."""

import gc
import sys

import click

from tick.cli import exits, loading
from tick.cli.common import given_settings, settings_options
from tick.errors import BadSettings, TickError

_THREADS = 8


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 picks a free one.")
@settings_options
def serve(host: str, port: int) -> None:
    """Serve /ping, the API and the backoffice."""
    from waitress.server import create_server

    from tick.web import create_app
    from tick.web.factory import REQUEST_LIMIT

    app, import_error = loading.load(given_settings())
    if import_error:
        exits.complain(f"warning: {import_error}")
    try:
        app.open(patience=2)
    except TickError as error:
        if app.name is None and app.settings.default_database:  # a missed settings file must not look healthy
            raise
        exits.complain(f"warning: {error}")
    for setting, what in (("ping_password", "/ping is"), ("admin_password", "the backoffice and the API are")):
        if not getattr(app.settings, setting):
            exits.complain(f"{what} closed until {setting} is set")
    web = create_app(app, import_error=import_error)
    try:
        server = create_server(
            web,
            host=host,
            port=port,
            threads=_THREADS,
            ident="tick",
            max_request_body_size=2 * REQUEST_LIMIT,  # up to here, the application's own refusal says more
            clear_untrusted_proxy_headers=False,  # the trusted_proxies setting decides, as under any other server
        )
    except (OSError, ValueError) as error:
        raise BadSettings(f"cannot listen on {host}:{port}: {error}; choose another --host or --port") from None
    gc.freeze()
    gc.enable()
    for address, number in getattr(server, "effective_listen", None) or [server.getsockname()[:2]]:  # type: ignore[union-attr]
        print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{number}/")
    sys.stdout.flush()
    server.run()
