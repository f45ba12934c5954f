"""Each peer has a virtual environment of its own under .envs. Run with names, this makes those."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def python_of(environment):
    """The interpreter of an environment, which is made on first use."""
    if environment == "feedline":
        return sys.executable
    folder = HERE.parent / ".envs" / environment
    if not folder.exists():
        print(f"Installing {environment} into {folder}", file=sys.stderr)
        unfinished = folder.with_suffix(".new")
        subprocess.run([sys.executable, "-m", "venv", "--clear", unfinished], check=True)
        requirements = HERE / "envs" / f"{environment}.txt"
        subprocess.run([unfinished / "bin/python", "-m", "pip", "install", "-q", "-r", requirements], check=True)
        unfinished.rename(folder)
    return str(folder / "bin/python")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        python_of(name)
