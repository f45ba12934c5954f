"""Functions of known cost. They are closures, so that they reach workers by value."""

import time


def burner(seconds, name):
    def burn(x):
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            pass
        return x

    burn.__name__ = name
    return burn


def sleeper(seconds, name):
    def sleep(x):
        time.sleep(seconds)
        return x

    sleep.__name__ = name
    return sleep
