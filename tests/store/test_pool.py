"""The pool of tick's own connections."""

import pytest


@pytest.mark.databases("postgresql")
def test_a_connection_that_is_lent_out_while_the_pool_closes_is_not_left_open(app):
    pool = app.open().db.pool
    with pool.lend(plain=False) as (raw, _):
        pool.close()
    pool.close()
    assert raw.closed
