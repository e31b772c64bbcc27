"""Two projects whose apps have the same name, and a deploy into a new folder, which looks much like that."""

import runpy
from contextlib import suppress

import pytest

from tick import TickError
from tick.testing import Simulation


@pytest.fixture
def project(tmp_path):
    def make(folder, *tasks, name=None):
        file = tmp_path / folder / "jobs.py"
        file.parent.mkdir(exist_ok=True)
        lines = [f"app.task(name={task!r}, cron='0 3 * * *')(lambda: None)" for task in tasks]
        file.write_text("\n".join(["from tick import Tick", f"app = Tick(name={name!r})", *lines]))
        return runpy.run_path(str(file), run_name="jobs")["app"]

    return make


@pytest.fixture
def tick(database):
    """Ticks at a time of day, and returns the tasks that are then active."""

    def run(app, time):
        with Simulation(app, f"2027-03-01 {time}", database_url=database.url):
            return active(database)

    return run


def active(database):
    return sorted(name for (name,) in database.sql("SELECT name FROM tick_task WHERE hold IS NULL"))


def problems(database):
    return database.sql("SELECT value FROM tick_meta WHERE name LIKE 'problem:%'")


def test_two_projects_both_run_and_are_told_to_choose_names(project, tick, database):
    shop, blog = project("shop", "backup"), project("blog", "digest")
    tick(shop, "02:30")
    assert tick(blog, "02:30") == tick(blog, "02:31") == tick(shop, "02:31") == ["backup", "digest"]
    for minute in ("02:35", "02:44", "03:00"):
        for app in (blog, shop):
            with pytest.raises(TickError, match=r"blog/jobs.py and .*shop/jobs.py each make an app named jobs"):
                tick(app, minute)
            assert active(database) == ["backup", "digest"]
    assert sorted(database.sql("SELECT task FROM tick_run")) == [("backup",), ("digest",)] and problems(database)

    shop, blog = project("shop", "backup", name="shop"), project("blog", "digest", name="blog")
    assert tick(shop, "03:11") == tick(blog, "03:11") == ["backup", "digest"] and not problems(database)


@pytest.mark.databases("sqlite")
def test_projects_that_share_a_task_name_get_their_own_tasks_back(project, tick, database):
    shop, blog = project("shop", "hello", "backup"), project("blog", "hello", "digest")
    tick(shop, "01:00")
    tick(blog, "01:01")
    for minute, app in enumerate((shop, blog, shop, blog), 2):
        with suppress(TickError):
            tick(app, f"01:0{minute}")
        assert active(database) == ["backup", "digest", "hello"]
    assert problems(database)


@pytest.mark.databases("sqlite")
def test_equal_declarations_are_a_problem_only_if_the_code_differs(project, tick, tmp_path):
    first, second = project("1", "backup"), project("2", "backup")
    for minute in range(4):
        tick((first, second)[minute % 2], f"01:0{minute}")
    (tmp_path / "2/jobs.py").write_text("# another project")
    with pytest.raises(TickError, match="each make an app named jobs"):
        tick(first, "01:05")


@pytest.mark.databases("sqlite")
def test_a_deploy_into_a_new_folder_is_the_same_app(project, tick):
    first, second = project("1", "backup", "old"), project("2", "backup", "new")
    tick(first, "01:00")
    assert tick(second, "01:01") == ["backup", "new"]
    assert tick(first, "01:02") == ["backup", "new", "old"]
    assert tick(first, "01:13") == ["backup", "old"]

    third = project("3", "other")
    assert tick(third, "01:20") == ["backup", "old", "other"]
    assert tick(third, "01:31") == ["other"]
