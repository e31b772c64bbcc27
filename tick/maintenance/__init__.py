"""Judging health, sending alerts and pruning history."""
