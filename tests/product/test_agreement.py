import pytest
from agreement import CASES, comparisons
from numpy.testing import assert_allclose


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['area']}/{case['name']}")
def test_agrees_with_its_source(case):
    for check, found in comparisons(case):
        assert found.shape == (len(check["value"]),)
        assert_allclose(found, check["value"], check["rtol"], check["atol"], err_msg=check["get"])
