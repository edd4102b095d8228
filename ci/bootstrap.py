"""Runs nox sessions on a machine that has only Python and git.

    python3 ci/bootstrap.py demo
    python3 ci/bootstrap.py quick
    python3 ci/bootstrap.py lint tests [-- pytest arguments]

It keeps an environment in .venv, with what the named sessions need.
"""

import compileall
import hashlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
DEPENDENCY_GROUPS = {
    "demo": ["demo"],
    "quick": ["quick"],
    "lint": ["lint", "quick", "test"],
    "tests": ["quick", "test"],
}


def create_environment() -> None:
    has_ensurepip = importlib.util.find_spec("ensurepip") is not None
    venv.create(ENVIRONMENT, clear=True, symlinks=os.name != "nt", with_pip=has_ensurepip)
    if not has_ensurepip:
        install_debians_pip()


def install_debians_pip() -> None:
    """Debian's python3 comes without ensurepip, but apt hands out pip's wheel with no root."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run(["apt-get", "download", "python3-pip-whl"], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder], check=True)
        wheel = next(folder.rglob("pip-*.whl"))
        subprocess.run([PYTHON, wheel / "pip", "install", "--quiet", wheel], check=True)


def install(sessions: list[str]) -> None:
    text = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    groups = tomllib.loads(text)["dependency-groups"]
    names = sorted({name for session in sessions for name in DEPENDENCY_GROUPS.get(session, [])})
    stamp = ENVIRONMENT / f"installed-{hashlib.sha256(f'{names}{text}'.encode()).hexdigest()[:16]}"
    if not PYTHON.with_stem("pip").exists():
        create_environment()
    if not stamp.exists():
        requirements = [item for name in names for item in groups[name]]
        print(f"installing fatwheel and {len(requirements)} more into {ENVIRONMENT}", flush=True)
        command = [str(PYTHON), "-m", "pip", "install", "--quiet", "-e", f"{ROOT}[nox]"]
        subprocess.run([*command, *requirements], check=True)
        stamp.touch()
    # pip compiles no editable source, and Python images often forbid each run to keep its own.
    compileall.compile_dir(ROOT / "builder", quiet=1)


def main(words: list[str]) -> None:
    if not words:
        sys.exit(__doc__)
    try:
        install(words[: words.index("--")] if "--" in words else words)
    except (subprocess.CalledProcessError, FileNotFoundError) as error:
        sys.exit(f"cannot set up {ENVIRONMENT}: {error}")
    os.chdir(ROOT)
    os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', '')}"
    command = [str(PYTHON), "-m", "nox", "--sessions", *words]
    if os.name == "nt":  # whose exec would not wait
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)


if __name__ == "__main__":
    main(sys.argv[1:])
