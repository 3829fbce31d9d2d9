import pytest


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [("--reason=a\nb", "--reason"), ("--namespace=a/b", "--namespace"), ("--wait=soon", "--wait")],
)
def test_a_bad_flag_of_pause_is_named(tonnage, flag, complaint):
    result = tonnage("pause", "--kubeconfig=absent", flag)
    assert (result.status, complaint in result.err) == (2, True)
