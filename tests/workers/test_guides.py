"""The examples of the guides about workers run."""

import sys
from pathlib import Path

import pytest

from tests.support.manual import blocks, run


@pytest.mark.parametrize("page", ["workers", "exactly-once"])
def test_a_guides_examples_run(page):
    Path("example.py").write_text("\n".join(blocks(f"docs/{page}.md", "python")))
    assert run(sys.executable, "example.py") == ""
