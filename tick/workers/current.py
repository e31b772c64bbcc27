"""What a task can learn of its own run."""

from tick.workers.perform import current

__all__ = ["current"]
