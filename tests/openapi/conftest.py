from functools import partial

import pytest

from support.openapi import importing


@pytest.fixture
def imported(tmp_path, backend):
    return partial(importing, tmp_path, backend)
