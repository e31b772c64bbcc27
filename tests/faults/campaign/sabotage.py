"""Makes a copy of tick with a safeguard cut out, to show that the checker notices."""

import shutil
from pathlib import Path

import tick

PACKAGE = Path(tick.__file__).parent

CUTS = {
    # A tick saves its outcome without asking whether the task is still its own. The claim's number would tell it too.
    "token": [
        ("store/claims.py", "task.c.id, version).where(_carries(token))", "task.c.id, version)"),
        ("store/claims.py", "elif rows[id].claim == ending.claim.task.claim:", "else:"),
    ],
    # A tick that has won a lock row trusts its earlier sight of the task, and stamps whatever version is there.
    "reread": [
        ("store/claims.py", "in locked], *_TO_STAMP).where(claimable))", "in locked], *_TO_STAMP))"),
        (
            "store/claims.py",
            "bulk.by_version(tx, won, _NEXT_VERSION)",
            "[tx.among(task.c.id, [t.id for t in won])]",
        ),
    ],
    # A run completes its task and saves checkpoints even when it has lost its claim.
    "marks": [("store/run_marks.py", "AND token = ? AND claim = ?", "AND (1 = 1 OR token = ? AND claim = ?)")],
    # The kernel lets a frozen guardian, and so its workers, outlive their lease.
    "kill_timer": [("workers/guardian.py", "min(times) - clock() if times else None", "None")],
    # A rate allows any number of starts.
    "rate": [
        ("engine/limits.py", "places.starts[name] = allowed_starts(", "places.starts[name] = 99 + allowed_starts(")
    ],
    # A tick takes no account of what the other ticks of its host are running.
    "host_share": [("store/workloads.py", "    if not rows:\n", "    if True:\n")],
    # A tick keeps every worker that it has started, whatever the host's other ticks have.
    "workers": [
        ("engine/host_share.py", "recurring=recurring) - self.others_workers", "recurring=recurring)"),
        ("engine/worker_pool.py", "for id in old + unready:", "for id in unready:"),
    ],
    # A tick never uses a connection twice, and never closes one.
    "connections": [
        (
            "store/pool.py",
            "        turns = self._turns\n",
            "        turns = self._turns\n"
            "        self.kept = getattr(self, 'kept', [])[-20:] + [dialects.of(self._url).connect(self._url, 0)]\n",
        )
    ],
    # Recurring tasks get no worker while a one-off hangs in another tick of the host.
    "starve": [("engine/claimer.py", "workers - len(recurring),", "0 if host.others_places['stuck'] else workers,")],
}
"""Each is a list of a file, a piece of its text, and what takes the place of that."""


def changed_files(name):
    texts = {}
    for file, old, new in CUTS[name]:
        text = texts.get(file) or (PACKAGE / file).read_text()
        if text.count(old) != 1:
            raise LookupError(f"tick/{file} no longer holds {old!r} exactly once: update CUTS")
        texts[file] = text.replace(old, new)
    return texts


def install(name, folder):
    """Returns the folder to put first on the path. Guardians and workers then import the copy too."""
    shutil.copytree(PACKAGE, folder / "sabotaged/tick")
    for file, text in changed_files(name).items():
        (folder / "sabotaged/tick" / file).write_text(text)
    return folder / "sabotaged"
