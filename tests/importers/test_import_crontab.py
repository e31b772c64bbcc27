"""`tick import crontab`, down to what the shell is given."""

import email
import email.policy
import itertools
import json
import os
import pwd
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tick.importers import crontab
from tick.importers.crontab_matching import Line

DATA = Path(__file__).parents[1] / "data"
ME = pwd.getpwuid(os.geteuid())
ROOT = os.geteuid() == 0

RECORDER = f"""#!{sys.executable} -I
import json, os, sys
variables = dict(os.environ)
variables.pop("LC_CTYPE", None), variables.pop("__CF_USER_TEXT_ENCODING", None)  # the interpreter's own
print(json.dumps([sys.argv[1:], sys.stdin.read(), variables, os.getcwd()]))
"""


def program(path, text):
    path.write_text(text, encoding="utf-8")
    path.chmod(0o755)
    return path


def imported(site, text, *flags, **how):
    return json.loads(site.tick("import", "crontab", "-", "--json", *flags, input=text, **how).stdout)


def output_of(site, task):
    site.tick("trigger", task["name"], env={"LEAK": "from the tick"})
    return site.runs(task["name"])[-1]["output"]


def make_due(site, report):
    site.tick(*shlex.split(report["resume"])[1:])
    for task in report["tasks"]:
        site.tick("wake", task["name"])


def test_each_line_of_a_user_crontab_reaches_the_shell_as_under_cron(lite):
    shell = program(lite.path / "shell", RECORDER)
    lite.configure(sendmail=program(lite.path / "sendmail", "#!/bin/sh\ncat >/dev/null\n"))
    report = imported(lite, (DATA / "user.crontab").read_text("utf-8").replace("SHELL=/bin/bash", f"SHELL={shell}"))
    early = {"SHELL": str(shell), "PATH": "/usr/bin:/bin", "HOME": ME.pw_dir, "LOGNAME": ME.pw_name}
    early |= {"MAILTO": "ops@example.org", "APP": "/srv/my shop"}
    late = early | {"CRON_TZ": "Asia/Tokyo", "MAILTO": ""}
    expected = [
        ('cd "$APP" && ./manage digest --send', "", early),
        ('cd "$APP" && ./manage reindex >> reindex.log 2>&1', "", early),
        ('tar czf "backup-$(date +%F_%H%M).tgz" data; echo -e "done\\n"', "", early),
        ("./prune --all", "", early),
        ("wall", "Closing soon\nSave your work\n", early),
        ("env QUIET=1 ./report # half-yearly", "", late),
        ("./weekend", "", late),
    ]
    assert [json.loads(output_of(lite, task)) for task in report["tasks"]] == [
        [["-c", command], stdin, variables, os.path.realpath(ME.pw_dir)] for command, stdin, variables in expected
    ]
    assert [task["timezone"] for task in report["tasks"]][-2:] == ["Asia/Tokyo"] * 2


def test_each_line_of_a_system_crontab_reaches_the_shell_as_under_cron(lite):
    shell = program(lite.path / "shell", RECORDER)
    report = imported(lite, f"SHELL={shell}\nMAILTO=\n" + (DATA / "system.crontab").read_text("utf-8"), "--system")
    assert [task["user"] for task in report["tasks"]] == ["root", "www-data", "root", "mirror-sync"]
    commands = [
        "cd / && echo hourly",
        "[ -d /var/lib/shop ] && find /var/lib/shop -mmin +60 -delete",
        "if [ $(date +%d) -le 7 ]; then echo first sunday; fi",
        "{ echo one; echo two; } > /dev/null",
    ]
    variables = {"SHELL": str(shell), "MAILTO": "", "PATH": "/usr/local/bin:/usr/bin:/bin"}
    variables |= {"HOME": ME.pw_dir, "LOGNAME": ME.pw_name}
    lite.database.sql("UPDATE tick_task SET run_as = :me", me=ME.pw_name)  # this machine may lack those users
    assert [json.loads(output_of(lite, task))[:3] for task in report["tasks"]] == [
        [["-c", command], "", variables] for command in commands
    ]


def test_tasks_arrive_paused_once_and_one_command_resumes_them(site):
    source = site.path / "old.crontab"
    source.write_bytes(before := (DATA / "user.crontab").read_bytes())
    site.tick("add", "mine", "--every", "1h", "--paused", "--", "true")
    text = site.tick("import", "crontab", source, env={"TZ": "Europe/Paris"}).stdout
    assert "Imported 7 paused tasks" in text
    assert "Not taken: line 12: @reboot" in text
    assert "CRON_TZ sets the zone" in text
    assert source.read_bytes() == before

    report = site.json("import", "crontab", source)
    assert not any(task["new"] for task in report["tasks"])
    jobs = [line for line in report["crontab"].splitlines() if line[:1] in "*@0123456789" and line]
    assert jobs == ["@reboot ./start-server", site.tick("install").stdout.strip()]
    assert report["crontab"].index("tick") < report["crontab"].index('MAILTO=""')
    tasks = [task for task in site.json("ls") if task["name"] != "mine"]
    assert len(tasks) == 7
    assert {(t["mode"], t["on_lost"], t["missed"], t["user"]) for t in tasks} == {
        ("paused", "skip", "skip", ME.pw_name)
    }
    assert {task["timezone"] for task in tasks} == {"Europe/Paris", "Asia/Tokyo"}

    site.tick(*shlex.split(text.splitlines()[-1])[1:])
    assert [task["name"] for task in site.json("ls") if task["mode"] != "auto"] == ["mine"]


def test_files_as_people_save_them_read_the_same(lite):
    for name, flags in (("user.crontab", ()), ("system.crontab", ("--system",))):
        clean = (DATA / name).read_text("utf-8")
        padded = "".join(f"  {line} \t\n" for line in clean.splitlines())
        saved = [clean, clean.replace("\n", "\r\n"), "\ufeff" + clean, padded, clean.rstrip("\n"), "# été\n" + clean]
        reports = [imported(lite, text, *flags) for text in saved]
        assert all(task["new"] for task in reports[0]["tasks"])
        # A task counts as present only if its schedule, command, input, user and variables are the same.
        assert {tuple((t["name"], t["new"]) for t in report["tasks"]) for report in reports[1:]} == {
            tuple((task["name"], False) for task in reports[0]["tasks"])
        }


def test_bytes_that_are_not_utf8_reach_the_shell_and_the_mail_is_still_sent(lite):
    lite.configure(sendmail=program(lite.path / "sendmail", f"#!/bin/sh\ncat >{lite.path}/mail\n"))
    (lite.path / "latin").write_bytes(b"# caf\xe9\n@daily printf \xe9 | od -An -tx1\n")
    (task,) = lite.json("import", "crontab", "latin")["tasks"]
    assert output_of(lite, task).strip() == "e9"
    assert b"e9" in (lite.path / "mail").read_bytes()


def test_a_bad_line_or_a_dry_run_leaves_not_even_a_database(lite):
    lite.configure(database_url=None)
    refused = lite.tick("import", "crontab", "-", input="@daily a\n0 25 * * * b\n", check=2)
    assert "line 2: hour 25" in refused.stderr
    assert "Would import 1 paused task" in lite.tick("import", "crontab", "-", "--dry-run", input="@daily a\n").stdout
    assert not list(Path.home().iterdir())
    imported(lite, "@daily a\n")
    imported(lite, "@daily b\n", "--dry-run")
    assert [task["command"] for task in lite.json("ls")] == ["a"]


def test_commands_are_refused_where_they_are_not_allowed(lite):
    lite.configure(allow_commands=False)
    assert "allow_commands" in lite.tick("import", "crontab", "-", input="@daily a\n", check=2).stderr
    assert lite.json("ls") == []


def test_each_host_gets_tasks_of_its_own_unless_told_otherwise(lite):
    text, hosts = "MAILTO=\n@yearly true\n", [{"TICK_HOST": "web1"}, {"TICK_HOST": "web2"}]
    one, two = (imported(lite, text, env=host) for host in hosts)
    assert one["resume"] != two["resume"]
    make_due(lite, one)
    lite.tick("run", "--once", env=hosts[1])
    assert lite.runs() == []
    lite.tick("run", "--once", env=hosts[0])
    assert [(run["task"], run["host"]) for run in lite.runs()] == [(one["tasks"][0]["name"], "web1")]
    shared = [imported(lite, text, "--any-host", env=host)["tasks"][0] for host in hosts]
    assert [(task["new"], task["hosts"]) for task in shared] == [(True, []), (False, [])]


def test_a_second_import_keeps_edits_and_adds_only_new_lines(lite):
    first = imported(lite, "@daily a\n")
    lite.tick("edit", first["tasks"][0]["name"], "--cron", "@hourly")
    second = imported(lite, "@daily b\n@daily a\n")
    assert [task["new"] for task in second["tasks"]] == [True, False]
    assert second["resume"] == first["resume"]
    assert sorted(task["cron"] for task in lite.json("ls")) == ["@daily", "@hourly"]


def test_the_same_line_with_other_variables_stays_in_the_crontab(lite):
    imported(lite, "SITE=a\n@daily ./backup\n")
    report = imported(lite, "SITE=b\n@daily ./backup\n")
    assert "other variables" in report["left"][0]["reason"]
    assert "@daily ./backup" in report["crontab"]
    assert imported(lite, "SITE=b\n@daily ./backup\n", "--category", "b")["tasks"][0]["new"]


def test_a_missed_slot_is_not_made_up_for(lite):
    report = imported(lite, "0 0 1 1 * true\n")
    lite.tick(*shlex.split(report["resume"])[1:])
    lite.database.sql("UPDATE tick_task SET next_run_at = datetime('now', '-3 minutes')")
    lite.tick("run", "--once")
    assert [run["status"] for run in lite.runs()] == ["skipped"]


def test_output_is_mailed_to_mailto_or_else_the_owner(lite):
    box = lite.path / "box"
    box.mkdir()
    lite.configure(sendmail=program(lite.path / "sendmail", f"#!/bin/sh\ncat >{box}/$$\n"))
    text = "@yearly echo one\nMAILTO=a@example.org,b@example.org\n@yearly echo twö >&2\n@yearly true\n"
    make_due(lite, imported(lite, text + 'MAILTO=""\n@yearly echo three\n'))
    assert lite.tick("run", "--once").stdout == ""
    mails = [email.message_from_bytes(file.read_bytes(), policy=email.policy.default) for file in box.iterdir()]
    assert {mail["To"]: mail.get_content() for mail in mails} == {
        ME.pw_name: "one\n",
        "a@example.org, b@example.org": "twö\n",
    }
    assert [run["status"] for run in lite.runs()] == ["ok"] * 4


@pytest.mark.skipif(not ROOT, reason="only root can become another user")
def test_a_root_tick_runs_the_line_and_its_sendmail_as_the_named_user(lite):
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # pytest's own are closed to other users
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        lite.configure(sendmail=program(Path(folder, "sendmail"), f"#!/bin/sh\ncat >{folder}/mail\n"))
        make_due(lite, imported(lite, "@yearly nobody echo $(id -u) $(id -G) $LOGNAME $HOME\n", "--system"))
        lite.tick("run", "--once")
        assert Path(folder, "mail").stat().st_uid == nobody.pw_uid
    assert lite.runs()[0]["output"].split() == [str(nobody.pw_uid), str(nobody.pw_gid), "nobody", nobody.pw_dir]


def test_any_other_tick_leaves_the_task_and_says_so(lite):
    # It keeps the right to use root's files, among which the interpreter may be.
    demoted = ["setpriv", "--reuid=nobody", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"] * ROOT

    def tick(*words, **how):
        command = [*demoted, sys.executable, "-m", "tick", *words, "--config", lite.path / "tick.toml"]
        done = subprocess.run(command, capture_output=True, text=True, **how)
        return done.returncode, done.stdout + done.stderr

    code, text = tick("import", "crontab", "-", "--system", "--json", input="@yearly root true\n")
    assert code == 0 and "leaves the tasks of root" in text, text
    make_due(lite, report := json.loads(text))
    name = report["tasks"][0]["name"]
    assert tick("run", "--once")[0] == 0
    assert "as root" in tick("trigger", name)[1]
    assert "needs a tick that runs as root" in tick("show", name)[1]
    assert lite.runs() == []


def test_another_users_crontab_runs_as_them_and_does_not_gain_our_tick_line(lite):
    report = imported(lite, "@reboot a\n@daily b\n", "--user", "nobody")
    assert (report["tasks"][0]["user"], report["crontab"]) == ("nobody", "@reboot a\n")
    assert "tick install --write" in report["notes"][-1]


def import_text(app, text):
    plan = crontab.store(app.admin, crontab.read(text, crontab.Origin("root", ("web1",), "UTC")))
    assert not plan.left
    return [(values["name"], number not in plan.present) for number, values in plan.tasks.items()]


def test_a_line_is_recognised_under_a_name_of_version_0_1_and_after_edits_and_renames(app, database):
    text = "0 3 * * MON pipenv run python manage.py digest\n" * 2
    earlier = ["pipenv-6a04f9", "pipenv-6a04f9-2"]  # as version 0.1 named them
    for (name, _), old in zip(import_text(app, text), earlier, strict=True):
        assert name.startswith("manage-digest-")
        database.sql("UPDATE tick_task SET name = :old WHERE name = :name", old=old, name=name)
    assert import_text(app, text) == [(name, False) for name in earlier]

    app.admin.edit(earlier[0], {"cron": "@hourly"})
    assert sorted(import_text(app, text)) == [(name, False) for name in earlier]
    app.admin.rename(earlier[0], "draft")
    app.admin.rename("draft", "digest")
    database.sql("UPDATE tick_task SET name = 'by-sql' WHERE name = :old", old=earlier[1])
    assert import_text(app, text) == [("digest", False), ("by-sql", False)]
    assert [new for _, new in import_text(app, text * 2)] == [False, False, True, True]


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(("template", "edited"), [("./job{}", True), ("./job {}", False)])
def test_another_line_with_the_same_digest_is_a_new_task(app, template, edited):
    seen = {}
    for command in map(template.format, itertools.count(100_000)):
        digest = Line(("web1",), "root", "@daily", command, None).digest(None)
        if (other := seen.setdefault(digest, command)) != command:
            break
    [(first, _)] = import_text(app, f"@daily {other}\n")
    if edited:
        app.admin.edit(first, {"cron": "@hourly"})
    [(second, new)] = import_text(app, f"@daily {command}\n")
    assert new and digest in first and digest in second
    assert import_text(app, f"@daily {command}\n@daily {other}\n") == [(second, False), (first, False)]
