"""The crontab format, and what an import makes of it before it meets a database."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tick.config.crontab_line import escape
from tick.errors import Invalid
from tick.importers import cronfile, crontab
from tick.importers.naming import name_for

ORIGIN = crontab.Origin("root", ("web1",), "UTC")
USER_CRONTAB = (Path(__file__).parents[1] / "data/user.crontab").read_text(encoding="utf-8")
awkward = st.text("%\\ab '\"#=é\t", max_size=30)


@pytest.mark.parametrize(
    ("text", "command", "stdin"),
    [
        (r"date +\%F", "date +%F", None),
        ("date +%F", "date +", "F\n"),
        ('echo "50% off"', 'echo "50', ' off"\n'),
        ("cat%a%b%", "cat", "a\nb\n"),
        ("cat%", "cat", None),
        ("cat%%", "cat", "\n"),
        (r"cat%100\% sure", "cat", "100% sure\n"),
        (r"a\\b\n", r"a\b\n", None),
        (r"a\\%b", "a\\", "b\n"),
        (r"a\\\%b", r"a\%b", None),
        (r"cat%a\\b\\%c", "cat", "a\\\\b\\%c\n"),
    ],
)
def test_percent_and_backslash_are_unescaped_once(text, command, stdin):
    assert cronfile.split_input(text) == (command, stdin)


@given(awkward | st.text(st.characters(exclude_characters="\n")))
def test_an_escaped_command_reaches_the_shell_unchanged(command):
    assert cronfile.split_input(escape(command)) == (command, None)


@given(awkward, st.lists(st.text("ab %", min_size=1).map(str.strip).filter(bool), max_size=3), st.booleans())
def test_a_written_line_is_read_back(middle, input_lines, system):
    command = f"x{middle}x"
    text = "%".join([escape(command), *(line.replace("%", r"\%") for line in input_lines)])
    (entry,), mistakes = cronfile.parse(f" 1\t2  3 4 5 {'bob ' * system}{text} \n", system=system)
    assert not mistakes
    assert (entry.schedule, entry.user, entry.command) == ("1 2 3 4 5", "bob" if system else None, command)
    assert (entry.stdin or "") == "".join(f"{line}\n" for line in input_lines)


@given(st.lists(st.sampled_from(["* * * * * ", "@daily ", "A=", "CRON_TZ=", "#", "\n", "\0", "61 "]) | awkward))
def test_any_text_is_either_planned_or_refused_by_line(parts):
    text = "".join(parts)
    try:
        plan = crontab.read(text, ORIGIN)
    except Invalid as error:
        assert "\n  line " in str(error)
    else:
        assert len(cronfile.lines_of(cronfile.without(text, plan.tasks))) + len(plan.tasks) == len(
            cronfile.lines_of(text)
        )


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("A=b", "b"),
        ("  A  =  b c  ", "b c"),
        ("A='b c'", "b c"),
        ('A=" b"', " b"),
        ('A=""', ""),
        ("A=$HOME/x # no comment", "$HOME/x # no comment"),
        ("A=50%=it's", "50%=it's"),
    ],
)
def test_a_variable_is_literal_and_applies_to_later_lines(line, value):
    (before, after), _ = cronfile.parse(f"@daily a\n{line}\n* * * * * B=c d\n", system=False)
    assert (before.variables, after.variables, after.command) == ({}, {"A": value}, "B=c d")


def test_every_mistake_is_reported_with_its_line():
    text = "@daily ok\n0 25 * * * x\nPASSWORD='hunter2\n* * * *\nCRON_TZ=Mars/Base\n@daily x\nhello\n"
    with pytest.raises(Invalid) as refusal:
        crontab.read(text, ORIGIN)
    lines = str(refusal.value).splitlines()[1:]
    assert [line.split(":")[0].strip() for line in lines] == [f"line {number}" for number in (2, 3, 4, 6, 7)]
    assert "hour 25" in lines[0]
    assert "hunter2" not in str(refusal.value)


def test_a_user_crontab_read_as_a_system_one_is_refused():
    with pytest.raises(Invalid, match="leave out --system"):
        crontab.read(USER_CRONTAB, crontab.Origin(None, (), "UTC"))


def test_lines_that_must_stay_with_cron_are_left():
    text = "@reboot a\n* * * * * /v/bin/tick --config '/a b' run\n0 0 31 2 * off\n@daily ./stick run\n"
    plan = crontab.read(text, ORIGIN)
    assert (list(plan.left), list(plan.tasks)) == ([1, 2, 3], [4])


def test_lines_that_may_never_have_run_are_pointed_out():
    plan = crontab.read("0 9 * * mon-fri a\n0 9 * * sat-sun b\n5/15 * * * * c\n*/5 1-9/2 * jan 7 d", ORIGIN)
    assert [note.split()[1].rstrip(":") for note in plan.notes if note.lower().startswith("line")] == ["2", "3", "4"]
    assert "final newline" in plan.notes[2]


def test_a_repeated_line_is_two_tasks_and_moving_a_line_keeps_its_name():
    def names(text):
        return [values["name"] for values in crontab.read(text, ORIGIN).tasks.values()]

    first, again, other = names("@daily a\n@daily a\n@daily b\n")
    assert again == f"{first}-2"
    assert names("# new\n@daily b\n@daily a\n") == [other, first]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ('cd "$APP" && ./manage digest --send', "manage-digest"),
        ("/usr/bin/php8.2 /srv/artisan schedule:run", "artisan-schedule-run"),
        ("test -x /usr/sbin/x || nice -n 19 flock -n /run/x.lock /opt/Backup.sh", "backup"),
        ("PGPASSWORD='hunter2 x' pg_dump shop", "pg_dump"),
        ("TOKEN=$(echo hunter2) curl https://u:hunter2@example.org/hunter2", "curl"),
        ("./login hunter2", "login"),
        ("python -c 'hunter2'", "python"),
        ("mysql -p'hunter2", "job"),
        ("cd /srv && pipenv run python manage.py send_mail >> log 2>&1", "manage-send_mail"),
        ("/home/a/.local/bin/poetry -C /srv run python3.12 -u ./manage.py --settings=x sync_s3", "manage-sync_s3"),
        ("conda run -n hunter2 --no-capture-output python /opt/etl/main.py hunter2", "etl-main"),
        ("uv run --with requests report.py", "report"),
        ("sudo /usr/bin/certbot renew", "certbot-renew"),
        ("sudo -Hu www-data php -d memory_limit=1G -f /var/www/nextcloud/cron.php", "nextcloud-cron"),
        ("su - postgres -c 'cd /tmp; vacuumdb --all'", "vacuumdb"),
        ("runuser -u git -- /opt/mirror -c hunter2", "mirror"),
        ("env A=1 $BACKUP", "dump_db"),
        ("env -u B A=1 ${REPORTER} hunter2", "reporter"),
        ("$PYTHON $HOME/shop/manage.py clearsessions", "manage-clearsessions"),
        ("$LOOP", "loop"),
        ("python -m shop.reports.daily hunter2", "shop-reports-daily"),
        ("python3 -m django clearsessions", "django-clearsessions"),
        ("mkdir -p logs && flock -w 10 /tmp/x ./import_feed -c hunter2 2>&1 | logger", "import_feed"),
        ("flock -n /tmp/x -c 'timeout -s KILL 1.5h ionice -c 3 rsync -a a b'", "rsync"),
        ("test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }", "cron-daily"),
        ("/bin/bash -l -c 'cd /app && RAILS_ENV=production bundle exec rake db:backup'", "rake-db-backup"),
        ("docker compose -f a.yml exec -T -e PASSWORD=hunter2 web python manage.py digest", "manage-digest"),
        ("docker run --rm -v /a:/b example.org/shop/backup:2 hunter2", "backup"),
        ("docker system prune -f", "docker-system"),
        ("ssh -i key db.example.org 'pg_dump shop' | gzip > /backup/$(date +%F).gz", "pg_dump"),
        ("perl -e 'sleep int(rand(3600))' && certbot -q renew", "certbot-renew"),
        ("sleep $((RANDOM % 60)); curl -s https://a/start; sh /opt/nightly; curl https://a/end", "nightly"),
        ("cd /app && npm run cleanup # then; other", "npm-cleanup"),
        ("java -Xmx1g -jar /opt/indexer.jar", "indexer"),
        ("echo hunter2 > /tmp/x 2>&1", "echo"),
        ("php -r'run($argv);' hunter2", "php"),
        ("python -mreports hunter2", "reports"),
        ("( flock -n 9 || exit 1; sshpass -p hunter2 '/opt/my app/sync' ) 9>/tmp/lock", "sync"),
    ],
)
def test_a_name_comes_from_the_program_and_never_its_arguments(command, name):
    assert name_for(command, {"BACKUP": "nice /opt/dump_db.sh hunter2", "LOOP": "$LOOP"}) == name


@pytest.mark.parametrize(
    ("above", "description"),
    [
        ("# Send the digest", "Send the digest"),
        ("# Old\n\n#######\n## Back up the\t\n#   shop ---\n#", "Back up the shop"),
        ("# For more, see crontab(5)\n#\n# m h  dom mon dow   command\n# 5 minutes past", "5 minutes past"),
        ("#Ansible: rotate logs", "rotate logs"),
        ("# See https://u:hunter2@example.org/ caf\udce9\x1b", "See https://***@example.org/ caf\ufffd\ufffd"),
        ("# " + "x" * 9000, "x" * 499 + "…"),
        ("# Far above\n", None),
        ("#!/bin/sh", None),
        ("# Mail\nMAILTO=me", None),
        ("# Of the first\n@daily first", None),
        ("# Switched off\n#*/5 2 * * mon mysql -phunter2", None),
        ("# PASSWORD=hunter2", None),
        ("# .---- minute (0 - 59)\n# |  .-- hour\n# *  *  *  *  * user-name command to be executed", None),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_the_comment_just_above_a_line_is_its_description(above, description):
    *_, values = crontab.read(f"{above}\n@daily a\n", ORIGIN).tasks.values()
    assert values["description"] == (description or "Imported from a crontab.")
