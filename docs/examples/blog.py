"""A small blog's background work. Set `app = "blog:app"`, and BLOG_HOME and BLOG_BLOCKLIST_URL in the env file."""

import html
import os
import time
from pathlib import Path

import httpx
import sqlalchemy as sa

from tick import Plugin, Skip, Tick

HOME = Path(os.environ["BLOG_HOME"])
DAY = 86400

app = Tick(name="blog")
engine = sa.create_engine(app.settings.database_url)


def run_sql(text: str, **values: object) -> int:
    with engine.begin() as connection:
        return connection.execute(sa.text(text), values).rowcount


def publish(title: str, directories: list[str], referrer: str) -> None:
    """The pings and the check exist only if the post does."""
    with engine.begin() as connection:
        app.enqueue_many(ping_directory, ({"url": url, "title": title} for url in directories), connection=connection)
        app.enqueue(check_referrer, {"url": referrer, "title": title}, connection=connection)
        connection.execute(sa.text("INSERT INTO posts (title) VALUES (:title)"), {"title": title})


@app.task(retries=5, timeout="30s", group="outbound", limit=4)
def ping_directory(url: str, title: str) -> None:
    httpx.post(url, json={"title": title}).raise_for_status()


@app.task(retries=2, timeout="30s", group="outbound", limit=4)
def check_referrer(url: str, title: str) -> None:
    if title not in httpx.get(url).text:
        raise Skip("the page does not mention the post")
    run_sql("UPDATE posts SET referrer = :url WHERE title = :title", url=url, title=title)


nightly = Plugin("nightly")


@nightly.task(cron="0 3 * * *", category="cleanup")
def prune_stats() -> int:
    return run_sql("DELETE FROM stats WHERE seen < :limit", limit=int(time.time()) - 90 * DAY)


@nightly.task(cron="0 3 * * *", category="cleanup")
def prune_sessions() -> int:
    return run_sql("DELETE FROM sessions WHERE seen < :limit", limit=int(time.time()) - 14 * DAY)


@nightly.task(after=[prune_stats, prune_sessions])
def build_pages() -> None:
    with engine.connect() as connection:
        titles = connection.scalars(sa.text("SELECT title FROM posts ORDER BY title")).all()
        views = connection.scalar(sa.text("SELECT COUNT(*) FROM stats"))
    (HOME / "index.html").write_text("".join(f"<h2>{html.escape(t)}</h2>" for t in titles) + f"<p>{views} views</p>")


app.include(nightly)


@app.task(every="6h", timeout="1m", retries=3)
async def update_blocklist() -> None:
    async with httpx.AsyncClient() as client:
        response = (await client.get(os.environ["BLOG_BLOCKLIST_URL"])).raise_for_status()
    (HOME / "blocklist.txt").write_text(response.text)


app.command(
    "renew_certificate",
    "openssl req -x509 -newkey ed25519 -nodes -subj /CN=blog.example -days 90 -keyout key.pem -out cert.pem",
    when=f"! openssl x509 -checkend {30 * DAY} -in cert.pem",
    every="1d",
    cwd=HOME,
)


@app.task(every="1d", hosts="*")
def rotate_logs() -> None:
    log = HOME / f"{app.settings.host}.log"
    log.replace(log.with_suffix(".log.1"))
    log.touch()
