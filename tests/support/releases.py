"""A small built release, and the servers on loopback that tests publish it to."""

import os
import shutil
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from filelock import FileLock

from fatwheel.distributions.archive import Member, dist_info_of, read_wheel, write_wheel
from fatwheel.distributions.assembly import with_version
from support import system_program
from support.projects import PYPROJECT, Project
from support.samples import THREE_BACKENDS
from support.wheels import run_folder

LINUX = "py3-none-manylinux_2_28_x86_64.whl"
CPU_WHEEL, CUDA_WHEEL, ROCM_WHEEL = (f"demo-1.0+{v}-{LINUX}" for v in ("cpu", "cu128", "rocm6.4"))
MAC_WHEEL = "demo-1.0+cpu-py3-none-macosx_11_0_arm64.whl"
SDIST = "demo-1.0.tar.gz"


def copy_of_release(folder):
    """A project whose dist/ holds its whole release: CPU for two systems, CUDA and ROCm."""
    built = run_folder() / "release"
    with FileLock(f"{built}.lock"):
        if not (built / "dist" / SDIST).exists():
            project = Project(built).write(THREE_BACKENDS)
            project.write({"pyproject.toml": PYPROJECT + 'requires-python = ">=3.9"\n'}).commit()
            project.build("--sdist")
    return Project(shutil.copytree(built, folder))


def rewritten(wheel, folder, version=None, replace=(b"", b""), member="METADATA"):
    """A copy of a wheel under another public version, or with a change in one metadata file."""
    name, old, rest = wheel.name.split("-", 2)
    version = f"{version}+{old.partition('+')[2]}" if version else old
    members = with_version(read_wheel(wheel), version)
    path = f"{dist_info_of(members)}/{member}"
    members[path] = Member(members[path].read().replace(*replace))
    folder.mkdir(exist_ok=True)
    write_wheel(folder / f"{name}-{version}-{rest}", members)
    return folder / f"{name}-{version}-{rest}"


def with_member_of(wheel, other, path):
    write_wheel(wheel, read_wheel(wheel) | {path: read_wheel(other)[path]})


def install(installer, target, *words):
    """Run pip or uv with none of this machine's indexes, and give the version that it chose."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_"))}
    command = {
        "pip": ["pip", "install", "--no-cache-dir", "--disable-pip-version-check"],
        "uv": ["uv", "pip", "install", "--no-config", "--no-cache", "--python", sys.executable],
    }[installer]
    done = subprocess.run(
        [sys.executable, "-m", *command, "--target", target, *words],
        env={**variables, "PIP_CONFIG_FILE": os.devnull},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    (dist_info,) = target.glob("demo-*.dist-info")
    return dist_info.name.removeprefix("demo-").removesuffix(".dist-info")


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def handle_error(self, *_):
        pass  # some clients are killed


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serve_application(application, certificate=None):
    server = make_server("127.0.0.1", 0, application, _Server, _Quiet)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def own_certificate(folder):
    """For loopback, and signed by no authority that the machine knows."""
    file = folder / "loopback.pem"
    command = [system_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/CN=loopback", "-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-out", file, "-keyout", file.with_suffix(".key")]
    subprocess.run(command, check=True, capture_output=True)
    return file


class Pypiserver:
    """The real pypiserver. `before_upload(number, environ, respond)` may answer in its place."""

    def __init__(self, folder, token, **options):
        import pypiserver

        folder.mkdir()
        self.folder, self.uploads, self.before_upload = folder, 0, lambda *_: None
        options = {"disable_fallback": True, "authenticate": ["update"], **options}
        self._application = pypiserver.app(
            roots=[folder], auther=lambda _, password: password == token, **options
        )

    def __call__(self, environ, respond):
        if environ["REQUEST_METHOD"] == "POST":
            self.uploads += 1
            if answer := self.before_upload(self.uploads, environ, respond):
                return answer
        return self._application(environ, respond)

    @property
    def files(self):
        return sorted(file.name for file in self.folder.iterdir())
