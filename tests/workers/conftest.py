from tests.support.site import client  # noqa: F401
