"""Tasks with a start, an end or no schedule, through the API and the form."""

from tests.web.conftest import hidden_fields, text_of


def test_bounds_and_manual_go_through_the_api_and_the_form(web):
    def saved(**changes):
        response = web.post("/task/edit?name=job", hidden_fields(web.page("/task/edit?name=job")) | changes)
        assert response.status_code == 303, text_of(response.text)
        task = web.api("GET", "/tasks/job")
        return task["state"], task["starts"], task["ends"]

    web.log_in().add("job", every="2w", starts="1 March 2090 9am", ends="2090-12-31")
    assert saved(description="bills") == ("scheduled", "2090-03-01 09:00:00", "2090-12-31")
    assert saved(kind="manual", manual="yes") == ("manual", None, None)
    assert web.finished(web.api("POST", "/tasks/job/run", expect=202)["id"])["status"] == "ok"
    assert web.api("GET", "/tasks/job")["state"] == "manual"
    assert web.api("PATCH", "/tasks/job", {"cron": "0 9 LW * *", "ends": "2020-01-01"})["state"] == "ended"
    assert web.add("other", manual=True)["schedule"] == "By hand only"
