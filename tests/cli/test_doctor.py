"""`tick doctor`."""

import json
import subprocess
import time
from pathlib import Path

from tests.support import crontabs
from tick import Tick
from tick.cli.doctor import checks
from tick.schedule import zone_data

spool = crontabs.spool


def findings(site, check=0, **how):
    return json.loads(site.tick("doctor", "--json", check=check, **how).stdout)


def wrong(found, name):
    chosen = [finding for finding in found if finding["check"] == name and finding["level"] != "ok"]
    assert all(finding["fix"] for finding in chosen)
    return chosen


def test_a_sound_site_passes_and_names_its_claim_strategy(site, spool, tmp_path):
    site.write_app("@app.task()\ndef hello(): note('hello')")
    site.tick("init")
    site.tick("install", "--write")
    crontabs.run_as_cron(spool.read_text(), tmp_path)
    site.tick("add", "due", "--at", "now", "--action", "hello")
    found = findings(site)
    assert [finding for finding in found if finding["level"] != "ok"] == []
    strategy = "lock-table" if site.database.kind in ("sqlite", "myisam") else "skip-locked"
    assert strategy in next(finding["message"] for finding in found if finding["check"] == "claims")
    assert site.ledger() == []


def test_an_app_that_needs_the_shells_variables_is_found_out(lite):
    lite.write_app("KEY = os.environ['SHOP_KEY']")
    lite.tick("init", env={"SHOP_KEY": "k"})
    problem = wrong(findings(lite, 1, env={"SHOP_KEY": "k"}), "cron")[0]
    assert "SHOP_KEY" in problem["message"] and "env_file" in problem["fix"]
    (lite.path / "vars").write_text("SHOP_KEY=k\n")
    (lite.path / "vars").chmod(0o600)
    lite.configure(env_file="vars")
    assert "problem" not in {finding["level"] for finding in findings(lite)}


def test_an_app_that_would_quietly_use_another_database_is_found_out(lite):
    lite.write_app("print('loading')\napp = Tick(os.environ.get('SHOP_DB', 'fallback.db'))")
    lite.tick("init", env={"SHOP_DB": "real.db"})
    text = lite.tick("doctor", env={"SHOP_DB": "real.db"}, check=1).stdout
    assert f"fallback.db, but here sqlite:///{lite.path}/real.db" in text


def test_it_says_what_a_plain_line_would_miss_and_shows_no_secret(lite):
    lite.tick("init")
    found = findings(lite, 1, env={"TICK_HOST": "web1", "TICK_ALERTS": "syslog://?token=s3cret"})
    unsaved, plain = wrong(found, "cron")
    assert "TICK_ALERTS" in unsaved["message"]
    assert "but here web1" in plain["message"] and "TICK_HOST=web1" in plain["fix"]
    assert "s3cret" not in json.dumps(found)


def test_open_files_are_reported_with_a_fix_that_works(lite):
    lite.tick("init")
    (lite.path / "tick.toml").chmod(0o644)
    assert wrong(findings(lite), "permissions") == []
    lite.configure(admin_password="s3cret")
    (lite.path / "tick.toml").chmod(0o644)
    Path(lite.database.engine.url.database).chmod(0o666)
    found = wrong(findings(lite, 1), "permissions")
    assert [finding["level"] for finding in found] == ["warning", "problem"]
    for finding in found:
        subprocess.run(finding["fix"], shell=True, check=True)
    assert wrong(findings(lite), "permissions") == []


def test_a_missing_database_is_a_problem_and_is_not_created(lite):
    lite.configure(database_url=None)
    assert "does not exist" in wrong(findings(lite, 1), "database")[0]["message"]
    assert not list(Path.home().iterdir())
    lite.configure(workerz=3)
    assert "did you mean workers" in wrong(findings(lite, 1), "settings")[0]["message"]


def test_a_missing_sendmail_is_reported_when_a_task_needs_it(lite):
    lite.configure(sendmail="/nonexistent/sendmail")
    lite.tick("import", "crontab", "-", input="@daily ./backup\n")
    assert "backup" in wrong(findings(lite), "mail")[0]["message"]


def test_clock_skew_is_measured_against_the_database(tmp_path, monkeypatch):
    app, real = Tick(tmp_path / "tick.db"), time.time
    monkeypatch.setattr(time, "time", lambda: real() + 300)
    (clock,) = [finding for finding in checks.of_database(app.admin) if finding.check == "clock"]
    app.close()
    assert clock.level == "warning" and "300s ahead" in clock.message and "NTP" in clock.fix


def test_the_zone_data_in_use_is_named(lite):
    zones = zone_data.in_use()
    assert f"time zone data {zones.version}, from {zones.source}" in lite.tick("doctor", check=None).stdout
