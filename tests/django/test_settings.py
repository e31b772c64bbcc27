"""Django's DATABASES as tick's URL."""

import json
import sys
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import make_url

from tests.support.manual import run

ODD = "p@ss/w%40rd #?é"


def urls(*databases):
    code = f"""
import json, pathlib, pymysql, django.conf
pymysql.install_as_MySQLdb()
django.conf.settings.configure(DATABASES={{"default": {{}}}} | dict(zip("abcdefgh", {databases})))
from tick.config.urls import normalise_url
from tick.django.settings import database_url
for alias in "abcdefgh"[:{len(databases)}]:
    django.conf.settings.TICK = {{"database": alias}}
    print(json.dumps(normalise_url(database_url(), pathlib.Path.cwd())))
"""
    return [json.loads(line) for line in run(sys.executable, "-c", code).splitlines()]


def test_postgresql_keeps_its_tls_options_role_and_socket():
    base = {"ENGINE": "django.db.backends.postgresql", "NAME": "my shop", "USER": "a@b", "PASSWORD": ODD}
    tls = {"sslmode": "verify-full", "sslrootcert": "/my certs/ca.pem"}
    found = urls(
        base | {"HOST": "::1", "PORT": 6432, "OPTIONS": tls | {"pool": True, "assume_role": "owner"}},
        base | {"HOST": "/cloudsql/a:b", "PORT": "5433"},
        {"ENGINE": base["ENGINE"], "OPTIONS": {"service": "shop", "passfile": ".pgpass"}},
    )
    login = {"dbname": "my shop", "user": "a@b", "password": ODD}
    assert [conninfo_to_dict(url.replace("+psycopg", "")) for url in found] == [
        login | tls | {"host": "::1", "port": "6432", "options": "-c role=owner"},
        login | {"host": "/cloudsql/a:b", "port": "5433"},
        {"service": "shop", "passfile": ".pgpass"},
    ]


def test_mysql_keeps_its_tls_options_socket_and_option_file():
    Path("my.cnf").write_text('[client]\nuser = file\npassword = "se%cret"\ndatabase = shop\nssl-ca = /ca.pem\n')
    base = {"ENGINE": "django.db.backends.mysql", "NAME": "shop", "USER": "u", "PASSWORD": ODD}
    tls, socket, file = map(
        make_url,
        urls(
            base | {"HOST": "db", "OPTIONS": {"ssl": {"ca": "/ca.pem"}, "ssl_mode": "VERIFY_CA", "init_command": "x"}},
            base | {"HOST": "/run/my.sock"},
            {"ENGINE": base["ENGINE"], "USER": "u", "OPTIONS": {"read_default_file": "my.cnf"}},
        ),
    )
    assert (tls.host, tls.password, tls.query) == ("db", ODD, {"ssl_ca": "/ca.pem", "ssl_mode": "VERIFY_CA"})
    assert socket.query == {"unix_socket": "/run/my.sock"}
    assert (file.username, file.password, file.database, file.query) == ("u", "se%cret", "shop", {"ssl_ca": "/ca.pem"})
