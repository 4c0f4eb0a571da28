"""The example's dashboard, on a few mornings, through a server that is started anew on each."""

from contextlib import contextmanager
from datetime import date

import pytest

from examples import dashboard
from pinqpy import connect
from pinqpy.api.extension import curator_of


def test_a_closed_month_pays_once_for_three_tokens_and_every_restart(tmp_path, serve, seeded):
    @contextmanager
    def through_a_server(shop, tokens):
        with serve(curator_of(shop)) as server:
            yield [connect(server.url, token=token) for token in tokens]

    mornings = [date(1997, 2, 20), date(1997, 2, 21), date(1997, 3, 20)]
    spent, asked, numbers = dashboard.replay(tmp_path, mornings, through_a_server)
    once, daily = 6 * dashboard.ONCE, 4 * dashboard.DAILY
    assert spent == pytest.approx([once, once + 2 * daily, daily])
    assert asked == pytest.approx(3 * 3 * (once + daily))
    assert set(numbers["query"]) == dashboard.DASHBOARD.keys()
    assert numbers["error"].median() < 0.02 and numbers["held"].mean() > 0.8
