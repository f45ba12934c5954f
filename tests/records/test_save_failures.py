"""A save over older files, on a disk or a store that fails. tests/cluster has more kinds of failure."""

import errno
import itertools
import os
import re
from pathlib import Path

import pytest
from s3_support import s3_server  # noqa: F401
from save_support import fail_each_request, file_of
from support import numbers

import feedline as ds
from feedline.api.saving import writers
from feedline.storage import staging


def test_no_failed_request_loses_the_old_and_the_new_files(s3_server):  # noqa: F811
    fail_each_request(s3_server, "refused", lasting=False, files=2, old_files=2)


def test_a_finished_file_that_is_deleted_meanwhile_is_missed(tmp_path, monkeypatch):
    def deliver_and_lose(local, place):
        staging.deliver(local, place)
        if place.name.startswith("a-00001"):
            os.remove(place.path)

    ds.config.set_executor("inline")
    old = numbers(2).save(tmp_path / "a", 2, "tfrecord")
    monkeypatch.setattr(writers, "deliver", deliver_and_lose)
    with pytest.raises(OSError, match="a-00001-of-00002 has been deleted"):
        numbers(4).save(tmp_path / "a", 2, "tfrecord", overwrite=True)
    assert [Path(file).read_bytes() for file in old] == [file_of([0]), file_of([1])]


@pytest.mark.parametrize("has_old", [False, True])
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, call, has_old):
    def files_in(folder):
        return [path.read_bytes() for path in sorted(Path(folder).glob("a*"))]

    def failing(*arguments):
        if next(calls) == number:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*arguments)

    def save():
        return numbers(4).save(out / "a", 2, "tfrecord", overwrite=has_old, resume=True)

    ds.config.set_executor("inline")
    real = getattr(os, call)
    old, new = [file_of([0]), file_of([1]), file_of([2])] * has_old, [file_of([0, 1]), file_of([2, 3])]
    for number in itertools.count():
        out, calls = tmp_path / str(number), itertools.count()
        if has_old:
            numbers(3).save(out / "a", 3, "tfrecord")
        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, call, failing)
                save()
            break
        except (OSError, RuntimeError) as error:
            said = str(error)
        assert "No space left" in said
        if where := re.search(r"whole, in (\S+)\.$", said):
            assert (files_in(where[1]), files_in(out)) == (new, [])
        else:
            assert files_in(out) == old
        save()
        assert (files_in(out), len(os.listdir(out))) == (new, 2)
    assert number > 3
