"""The earlier names of `tick.config.crontab_line`."""

from tick.cli.common import given_settings
from tick.config import crontab_line as moved
from tick.config.accounts import own_account
from tick.config.crontab_line import Launch
from tick.config.program import program
from tick.config.settings import Settings
from tick.model import AppSource

__all__ = ["Launch", "account", "crontab_line", "launch", "program"]


def account() -> tuple[str, str]:
    return own_account()[:2]


def launch(settings: Settings) -> Launch:
    return moved.launch(settings, AppSource("", given_settings(), {}, []))


def crontab_line(settings: Settings) -> str:
    return moved.crontab_line(settings, AppSource("", given_settings(), {}, []))
