import dataclasses
import logging.handlers

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

import feedline as ds
from feedline.actors.scheduler import watch
from feedline.actors.scheduler.reports import FALLBACK
from feedline.common import settings
from feedline.common.errors import warn_once

hypothesis_settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("quick")


@pytest.fixture(autouse=True)
def fresh_settings(tmp_path_factory, monkeypatch):
    """Every test starts from the default settings with seed 1, and with a cache folder of its own."""
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    vars(settings.current).update(dataclasses.asdict(settings.Settings(executor="auto")))
    ds.config.set_seed(1)
    warn_once.cache_clear()


@pytest.fixture(autouse=True)
def blocks_stay_whole(request):
    """A bug in an op's block path would only slow it down, since the rows then go one by one. Here it is an error."""
    records, log = logging.handlers.BufferingHandler(10**6), logging.getLogger("feedline")
    records.addFilter(lambda record: FALLBACK in record.getMessage())
    log.addHandler(records)
    yield
    log.removeHandler(records)
    if "falls_back" not in request.keywords:
        assert not [record.getMessage() for record in records.buffer]


@pytest.fixture(autouse=True)
def no_run_outlives_its_test():
    """A loader that is left open works until it is collected, and would show in a later test's profile."""
    yield
    watch.close_runs()


@pytest.fixture(params=["inline", "processes", "ray"])
def host(request):
    ds.config.set_executor(request.param)
    return request.param


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of 24 made-up JPEGs in 3 classes."""
    from support import write_photos

    return write_photos(tmp_path_factory.mktemp("photos"), 24)
