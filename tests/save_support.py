"""A save to a store that fails."""

import itertools
import re

from records_support import example
from s3_support import Bucket
from support import numbers

import feedline as ds


def file_of(rows):
    return b"".join(example(x=[x]) for x in rows)


def fail_a_request(server, number, fate, lasting, files, old_files):
    """Save over older files while a request fails, or all from it on. Returns False if the save made fewer."""
    store, counter, failed = Bucket(server), itertools.count(), []

    def names(count):
        return [f"a-{n:05}-of-{count:05}" for n in range(count)] if count != 1 else ["a"]

    def save():
        return numbers(4).save(store.uri("out/a"), files, "tfrecord", overwrite=bool(old), resume=True)

    def decide():
        if (turn := next(counter)) == number or (lasting and turn > number):
            failed.append(turn)
            return fate if turn == number else "refused"

    old = {f"out/{name}": file_of([-n]) for n, name in enumerate(names(old_files))}
    new = {f"out/{name}": file_of(range(n * 4 // files, (n + 1) * 4 // files)) for n, name in enumerate(names(files))}
    for key, data in old.items():
        store.put(key, data)
    server.fate, said = decide, ""
    try:
        save()
    except (OSError, RuntimeError) as error:
        said = "\n".join([str(error), *getattr(error, "__notes__", ())])
        assert "secret" not in said
    finally:
        server.fate = lambda: None
    found = store.contents()
    visible = {key: data for key, data in found.items() if "/." not in key}
    if not said:
        assert visible == new
    elif where := re.search(r"whole, in s3://\w+/(\S+/files)(, but)?", said):
        staged = {key.replace(where[1], "out"): data for key, data in found.items() if key.startswith(where[1])}
        assert (visible | staged if where[2] else staged) == new, said
        assert visible.items() <= old.items() or visible.items() <= new.items()
    else:
        assert visible == old, said
    if said or any("journal" in key for key in found):
        save()
        assert store.contents() == new, said
    return bool(failed)


def fail_each_request(server, fate, lasting, files, old_files):
    ds.config.set_executor("inline")
    requests = next(n for n in itertools.count() if not fail_a_request(server, n, fate, lasting, files, old_files))
    assert requests > 20
