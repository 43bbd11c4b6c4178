"""Single cases of a parametrised test that the usual run leaves out."""

import pytest


def slow(*values, id=None):
    """A long run. CI runs a share of them, and `.ci/run --all` every one."""
    return pytest.param(*values, marks=pytest.mark.slow, id=id)


def thorough(*values, id=None):
    """A further combination of parts that are each tested elsewhere. CI runs a sample."""
    return pytest.param(*values, marks=pytest.mark.thorough, id=id)
