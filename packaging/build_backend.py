"""Builds the wheel: `run` itself, its manual and completions, and the Python modules of share/python.

pip and uv call the two build_ hooks (PEP 517). `make package` runs this file as: build_backend.py TREE OUT.
It needs only the standard library, so a build fetches nothing from a Python index.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import platform
import re
import stat
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

REPO = Path(__file__).resolve().parents[1]
VERSION = re.findall(r'kVersion = "(.*)"', (REPO / "src/base/version.hpp").read_text())[0]
NAME = f"run-{VERSION}"
TAG = f"py3-none-manylinux_2_28_{platform.machine()}"  # the glibc of envs/toolchain.txt
METADATA = f"""\
Metadata-Version: 2.1
Name: run
Version: {VERSION}
Summary: Trains on Slurm from one TOML file
License: MIT
Requires-Python: >=3.8
"""
WHEEL = f"""\
Wheel-Version: 1.0
Generator: run {VERSION}
Root-Is-Purelib: false
Tag: {TAG}
"""


def files_in(folder: Path) -> dict[Path, bytes]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def python_modules() -> dict[str, bytes]:
    """Type checkers read the types only of a package with py.typed, so a lone module becomes a package."""
    files = {}
    for path, contents in files_in(REPO / "share/python").items():
        # A .dist-info folder there would turn its entry points on for every program of the environment.
        if any(
            part == "__pycache__" or part.startswith(".") or part.endswith(".dist-info")
            for part in path.parts
        ):
            continue
        place = Path(path.stem, "__init__.py") if len(path.parts) == 1 and path.suffix == ".py" else path
        files[str(place)] = contents
        if len(place.parts) > 1:
            files[f"{place.parts[0]}/py.typed"] = b""
    return files


def record_of(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    for name, contents in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()
        table.writerow([name, f"sha256={digest}", len(contents)])
    table.writerow([own_name, "", ""])
    return text.getvalue().encode()


def pack_wheel(tree: Path, out: Path) -> Path:
    """`tree` is what `cmake --install --component run` has made."""
    program, info = f"{NAME}.data/scripts/run", f"{NAME}.dist-info"
    files = {
        **python_modules(),
        program: (tree / "bin/run").read_bytes(),
        **{f"{NAME}.data/data/share/{path}": contents for path, contents in files_in(tree / "share").items()},
        f"{info}/METADATA": METADATA.encode(),
        f"{info}/WHEEL": WHEEL.encode(),
    }
    files[f"{info}/RECORD"] = record_of(files, f"{info}/RECORD")
    wheel = out / f"{NAME}-{TAG}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, contents in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if name == program else 0o644)) << 16
            archive.writestr(entry, contents, zipfile.ZIP_DEFLATED)
    return wheel


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    with tempfile.TemporaryDirectory() as tree:
        make = ["make", "install", "TORCH=0", "BUILD=build-wheel", f"PREFIX={tree}"]
        # The installer's PYTHONPATH hides site-packages, without which conda cannot run.
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        if subprocess.run(make, cwd=REPO, env=env).returncode != 0:
            sys.exit("error: run could not be built; the wheel of `make package` installs without a build")
        return pack_wheel(Path(tree), Path(wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    tracked = subprocess.run(["git", "ls-files", "-z"], cwd=REPO, check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(Path(sdist_directory, f"{NAME}.tar.gz"), "w:gz") as archive:
        for name in os.fsdecode(tracked).split("\0")[:-1]:
            archive.add(REPO / name, f"{NAME}/{name}")
        entry = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        entry.size = len(METADATA)
        archive.addfile(entry, io.BytesIO(METADATA.encode()))
    return f"{NAME}.tar.gz"


if __name__ == "__main__":
    print(pack_wheel(Path(sys.argv[1]), Path(sys.argv[2])))
