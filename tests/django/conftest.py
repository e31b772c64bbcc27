"""The example shop in a folder of its own, driven through real `manage.py` processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import django
import pytest

from tests.conftest import sqlite_database
from tests.support.django_settings import database_settings
from tests.support.manual import ROOT

HAS_TASKS = django.VERSION >= (6, 1)

collect_ignore = ["trials", *([] if HAS_TASKS else ["test_backend.py"])]


class Shop:
    def __init__(self, path, database):
        self.path, self.database = path, database
        shutil.copytree(ROOT / "docs/examples/shop", path, ignore=shutil.ignore_patterns("__pycache__", "*.sqlite3"))
        self.set(f"DATABASES = {{'default': {database_settings(database.url)}}}")
        self.set("PASSWORD_HASHERS = ['django.contrib.auth.hashers.MD5PasswordHasher']")
        if database.kind == "mariadb":
            self.write("shop/__init__.py", "import pymysql\npymysql.install_as_MySQLdb()\n")

    def set(self, line):
        """Add a line to settings.py."""
        with open(self.path / "shop/settings.py", "a") as settings:
            print(line, file=settings)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def add_trials(self):
        """Install the app that holds the further tasks and test cases."""
        shutil.copytree(Path(__file__).parent / "trials", self.path / "trials")
        self.set("INSTALLED_APPS += ['trials']")
        if HAS_TASKS:
            self.set("TASKS['default'] |= {'QUEUES': [], 'OPTIONS': {'queues': {'mail': {'limit': 2}}}}")

    def python(self, *words, check=0, env=None):
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, cwd=self.path, env=os.environ | (env or {}), capture_output=True, text=True)
        assert check is None or done.returncode == check, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def manage(self, *words, **options):
        return self.python("manage.py", *words, **options)

    def shell(self, code):
        """Run code in the project, and return the JSON that it prints last."""
        printed = self.manage("shell", "-v0", "-c", f"import json\n{code}").stdout
        return json.loads(printed.splitlines()[-1]) if printed else None

    def runs(self):
        return [row._mapping for row in self.database.sql("SELECT * FROM tick_run ORDER BY id")]


@pytest.fixture
def shop(database, tmp_path):
    return Shop(tmp_path / "shop", database)


@pytest.fixture
def lite_shop(tmp_path, tmp_path_factory):
    with sqlite_database(tmp_path_factory) as database:
        yield Shop(tmp_path / "shop", database)
