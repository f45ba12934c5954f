"""Build each target here with its kernels under ASan and UBSan, and fuzz it. Findings land in build/fuzz."""

import argparse
import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
NATIVE = HERE.parents[1] / "feedline" / "native"
BUILD = HERE.parents[1] / "build" / "fuzz"


def write_jpegs(corpus):
    rng = np.random.default_rng(0)
    for index in range(36):
        size = rng.integers(1, 50 if index % 4 else 120, 2)  # the larger ones get a seek index
        image = Image.fromarray(rng.integers(0, 256, (*size, 3), dtype=np.uint8))
        options = {"subsampling": index % 3, "optimize": index % 2, "progressive": index % 7 == 0}
        options |= {"quality": int(rng.integers(5, 101)), "restart_marker_blocks": index % 4}
        (image.convert("L") if index % 5 == 0 else image).save(file := io.BytesIO(), "JPEG", **options)
        (corpus / f"seed{index}").write_bytes(file.getvalue() + rng.bytes(96))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("targets", nargs="*", default=sorted(path.stem for path in HERE.glob("*.cc")))
    options = parser.parse_args()
    for name in options.targets:
        corpus = BUILD / f"{name}-corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        if name == "image":
            write_jpegs(corpus)
        if (HERE / "seeds" / name).exists():
            shutil.copytree(HERE / "seeds" / name, corpus, dirs_exist_ok=True)
        sources = [path for path in (NATIVE / name).glob("*.cc") if path.name != "bindings.cc"]
        flags = ["-std=c++17", "-g", "-O1", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
        flags.append("-ffp-contract=off")  # as in the product's build
        command = ["clang++", *flags, f"-I{NATIVE}", HERE / f"{name}.cc", *sources, "-ljpeg", "-o", BUILD / name]
        subprocess.run(command, check=True)
        limits = [f"-max_total_time={options.seconds}", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]
        subprocess.run([BUILD / name, corpus, *limits, "-print_funcs=0"], check=True, cwd=BUILD)
        print(f"{name}: nothing found in {options.seconds} s.")


if __name__ == "__main__":
    main()
