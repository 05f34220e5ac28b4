import numpy as np
import pytest

from structlens_fast import _core


@pytest.fixture(params=_core.available_isas())
def isa(request):
    before = _core.current_isa()
    _core.use_isa(request.param)
    yield request.param
    _core.use_isa(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
