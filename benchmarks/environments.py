"""Each peer has a virtual environment of its own under .envs. Run with names, this makes those.

One whose name ends in "-client" runs feedline too: after its own packages it sees those of the project's environment.
"""

import subprocess
import sys
import sysconfig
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
        if environment.endswith("-client"):
            link = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
            (next(unfinished.glob("lib/*/site-packages")) / "project.pth").write_text(link)
        unfinished.rename(folder)
    return str(folder / "bin/python")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        python_of(name)
