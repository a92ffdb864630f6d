import pytest

from kernelproof.backends.catalog import BUILT_IN, parse_backend
from kernelproof.core.settings.options import Settings


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_backend_is_the_same_by_name_and_by_class(name):
    assert parse_backend(BUILT_IN[name].target, Settings()).entry == BUILT_IN[name]


def test_a_class_of_the_users_own_is_not_taken_for_a_built_in_one():
    entry = parse_backend("json:OpenCL", Settings()).entry
    assert entry.family is None
    assert set(entry.apis) == {"moderngl", "pyopencl"}
