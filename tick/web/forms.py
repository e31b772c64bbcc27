"""Until api.py asks the action itself."""

from tick.config.param_forms import Parameter
from tick.registry import Action


def parameters(action: Action) -> list[Parameter]:
    return list(action.parameters)


def summary(action: Action) -> str:
    return action.summary
