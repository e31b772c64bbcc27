"""Masking the secrets of stored commands and requests, and keeping them through an edit."""

import contextvars
import json
import logging
import threading

import pytest

from tick.config.secrets import mask_params, mask_web_url, scrub, unmask_params
from tick.config.unlogged import unlogged
from tick.errors import Invalid


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://bob:se/cret@host/a", "http://***@host/a"),
        ("http://bob:123/cret@host.org/a", "http://***@host.org/a"),
        ("http://bob:/@cret@host", "http://***@host"),
        ("http://bob:s@e/c#r?et@host", "http://***@host"),
        ("http://bob:se?c=ret@host", "http://***@host"),
        (" HTTP://TOKEN@host", " HTTP://***@host"),
        ("http://TO/KEN@host", "http://***@host"),
        ("https://sk_live:@host:8443/", "https://***@host:8443/"),
        ("bob:secret@host/a", "***@host/a"),
        ("http://h/a?page=2&Api-Key=a#b&X-Amz-Signature=c", "http://h/a?page=2&Api-Key=***&X-Amz-Signature=***"),
        ("http://h/a?to%6Ben=a&b=1;password=c", "http://h/a?to%6Ben=***&b=***"),
        ("http://h/a#access_token=a", "http://h/a#access_token=***"),
        ("http://h/?next=http%3A%2F%2Fu%3Ap%40x", "http://h/?next=***"),
        ("https://hooks.example.org/T01/Ab3dEf6hIj9kLm2nOp5q/x", "https://hooks.example.org/T01/***/x"),
        ("https://hc.example.org/0b9c1f2e-aaaa-4bbb-8ccc-0123456789ab", "https://hc.example.org/***"),
        ("http://web:8000/users/@me?mail=a@b.org", None),
        ("http://127.0.0.1:8000/a@b", None),
        ("https://example.org/a@2x.png", None),
        ("https://example.org/reports/2027-01-31-daily-summary?page=2", None),
    ],
)
def test_a_url_is_shown_without_its_secrets_and_comes_back_whole(url, shown):
    assert mask_web_url(url) == (shown or url)
    assert unmask_params({"url": shown or url}, {"url": url}) == {"url": url}


@pytest.mark.parametrize(
    "params",
    [
        {"command": "true", "env": "KEY=hunter2"},
        {"command": "true", "env": ["KEY=hunter2"]},
        {"command": "true", "env": {"KEY=hunter2": ""}},
        {"command": "true", "env": {"KEY": {"deep": "hunter2"}}},
        {"command": "true", "ENV": {"KEY": "hunter2"}},
        {"url": ["http://u:hunter2@h"], "headers": [["A", "hunter2"]]},
        {"headers": {"Authorization: Bearer hunter2": None}, "auth": "hunter2"},
        {"sql": "SELECT 1", "database": "mysql://u:hunter2@h/d"},
        [{"env": {"KEY": "hunter2"}}],
        '{"env": {"KEY": "hunter2"}}',
    ],
    ids=json.dumps,
)
def test_parameters_of_any_shape_are_masked(params):
    assert "hunter2" not in json.dumps(mask_params(params))


def test_an_edit_keeps_a_masked_secret_or_asks_for_it():
    stored = {"url": "http://me:pw@h/a?token=t1&key=k1", "headers": {"X-Key": "k2"}}
    edited = {"url": "http://***@h/b?key=***&page=2&token=***", "headers": {"X-Key": "***", "New": "n"}}
    kept = {"url": "http://me:pw@h/b?key=k1&page=2&token=t1", "headers": {"X-Key": "k2", "New": "n"}}
    assert unmask_params(edited, stored) == kept
    for change in (
        {"url": "http://h/a?renamed=***"},
        {"url": "http://h/a?token=***x"},
        {"url": "http://other/a?token=***", "headers": {}},
        {"url": "http://other/a"},
        {"headers": {"X-Renamed": "***"}},
        {"headers": {"X-Key": "Bearer ***"}},
    ):
        with pytest.raises(Invalid, match="type the value again"):
            unmask_params(mask_params(stored) | change, stored)
    with pytest.raises(Invalid, match="env KEY holds"):
        unmask_params({"command": "echo ***", "env": {"KEY": "***"}}, None)


def test_urls_in_text_are_masked():
    text = "cannot reach 'postgresql://u:p/w@db/x', nor https://h/a?token=t."
    assert scrub(text) == "cannot reach 'postgresql://***@db/x', nor https://h/a?token=***."


def test_only_the_unlogged_thread_is_kept_out_of_the_log(caplog):
    log = logging.getLogger("library")
    with unlogged():
        log.error("secret")
        other = threading.Thread(target=contextvars.Context().run, args=[log.error, "other thread"])
        other.start()
        other.join()
    log.error("afterwards")
    assert caplog.messages == ["other thread", "afterwards"]
