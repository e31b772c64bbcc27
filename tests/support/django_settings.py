"""Django's settings for a database that has a URL."""

import sqlalchemy as sa


def database_settings(url):
    """An entry of DATABASES."""
    url = sa.make_url(url)
    engine = {"sqlite": "sqlite3"}.get(url.get_backend_name(), url.get_backend_name())
    values = {"NAME": url.database, "HOST": url.host, "PORT": url.port, "USER": url.username, "PASSWORD": url.password}
    return {"ENGINE": f"django.db.backends.{engine}"} | {key: value for key, value in values.items() if value}
