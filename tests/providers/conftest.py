import pytest

from tests.providers.support import START
from warmfront.testing import FakeProvider


@pytest.fixture
def provider():
    return FakeProvider(now=START)


@pytest.fixture
def url(provider):
    with provider.serve() as address:
        yield address
