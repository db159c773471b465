import pytest

pytestmark = [pytest.mark.simulator(name="mjlab"), pytest.mark.timeout(1200)]


def test_an_update_with_the_tuned_settings_equals_rsl_rls():
    from benchmarks.against_rsl_rl import differences

    assert max(differences().values()) < 1e-3
