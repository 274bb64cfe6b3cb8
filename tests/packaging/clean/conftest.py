import pytest


@pytest.fixture(scope="session", autouse=True)
def daemons():
    """These tests install the worker themselves."""


@pytest.fixture(autouse=True)
def no_job_outlives_its_test():
    """And they remove it."""
