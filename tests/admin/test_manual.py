"""The page on `app.admin` names all of it, and its examples run."""

import re
import sys

from tests.support.manual import ROOT, blocks, run
from tick import Tick


def test_the_examples_run(tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks("docs/admin.md", "python")))
    run(sys.executable, "example.py", cwd=tmp_path)


def test_exactly_what_is_public_is_documented(tmp_path):
    page, app = (ROOT / "docs/admin.md").read_text(), Tick(tmp_path / "tick.db")
    app.init()
    public = {name for name in dir(app.admin) if not name.startswith("_")}
    app.close()
    assert set(re.findall(r"`(\w+)\(", page)) | {"timezone", "context"} == public
