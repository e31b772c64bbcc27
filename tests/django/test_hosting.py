"""The backoffice inside a project, under real WSGI and ASGI servers."""

import html
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.support.site import wait_for

SERVERS = {
    "wsgi": "import waitress, shop.wsgi; waitress.serve(shop.wsgi.application, sockets=[socket.socket(fileno={})])",
    "asgi": "import uvicorn; uvicorn.Server(uvicorn.Config('shop.asgi:application')).run([socket.socket(fileno={})])",
}


@contextmanager
def serving(shop, kind):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", "import socket; " + SERVERS[kind].format(listener.fileno())]
        server = subprocess.Popen(command, cwd=shop.path, pass_fds=[listener.fileno()])
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60) as client:
                yield client
        finally:
            server.kill()
            server.wait()


def submit(client, page, action, **more):
    """Send the form whose address matches, with its hidden fields."""
    forms = re.findall(r'(?s)<form[^>]*action="([^"]*)"(.*?)</form>', page.text)
    address, body = next(form for form in forms if re.search(action, form[0]))
    fields = {name: html.unescape(value) for name, value in re.findall(r'name="([^"]*)" value="([^"]*)"', body)}
    return client.post(html.unescape(address), data=fields | more, follow_redirects=True)


@pytest.mark.parametrize("kind", SERVERS)
def test_an_operator_logs_in_and_runs_a_task_and_a_ping_starts_a_tick(lite_shop, kind):
    shop = lite_shop
    shop.set("TICK = {'ping_password': 'sesame'}\nDATABASES['default']['ATOMIC_REQUESTS'] = True")
    shop.set("DATABASES['default']['OPTIONS'] = {'transaction_mode': 'IMMEDIATE'}")
    shop.set("MIDDLEWARE += ['django.contrib.auth.middleware.LoginRequiredMiddleware']")
    shop.manage("migrate")
    shop.shell("from django.contrib.auth.models import User; User.objects.create_superuser('ada', password='pw')")
    with serving(shop, kind) as client:
        assert client.get("/tick/ping").status_code == 401
        assert client.get("/tick/ping?password=sesame").is_success
        wait_for(lambda: shop.database.sql("SELECT 1 FROM tick_task WHERE name = 'clearsessions'"))
        assert client.get("/tick/api/tasks").status_code == 403
        login = client.get("/tick/?search=clearsessions", follow_redirects=True)
        page = submit(client, login, "login", username="ada", password="pw")
        assert page.url.path == "/tick/"
        page = client.get(re.search(r'href="(/tick/task[/?][^"]*clearsessions)"', page.text)[1])
        assert submit(client, page, "/task/run").is_success
        wait_for(lambda: [(run["status"], run["operator"]) for run in shop.runs()] == [("ok", "ada")])
