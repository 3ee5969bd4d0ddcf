import pytest

from tests.zoo.tables import DATASETS


@pytest.fixture(params=DATASETS)
def table_name(request):
    return request.param
