"""pip, and requests for one wheel of which only some files are wanted."""

import os
import sys
from collections.abc import Sequence

from fatwheel.core.versions import is_free_threaded
from fatwheel.facts.torch import torch_index_url
from fatwheel.platforms import Platform
from fatwheel.provision.host import run
from fatwheel.provision.packages import Request


def wheel_request(
    name: str, wanted: str, channel: str, platform: Platform, python: str, files: tuple[str, ...]
) -> Request:
    """`channel` is `pypi`, or `pytorch/` and the name of one of torch's builds."""
    options = [*index_options(channel), *python_options(python), *platform_options(platform)]
    source = channel.partition("/")[0]
    return Request(source, name, (wanted,), solve_with=tuple(options), subdir=channel, files=files)


def index_url(channel: str) -> str:
    """Empty for pip's own."""
    variant, mirror = channel.partition("/")[2], os.environ.get("FATWHEEL_TORCH_INDEX")
    if not variant or mirror == "pip":
        return ""
    return f"{mirror.rstrip('/')}/{variant}" if mirror else torch_index_url(variant)


def index_options(channel: str) -> list[str]:
    return [f"--index-url={url}"] if (url := index_url(channel)) else []


def python_options(python: str) -> list[str]:
    abi = [f"--abi=cp{python.replace('.', '')}"] if is_free_threaded(python) else []
    return [f"--python-version={python.removesuffix('t')}", *abi]


def platform_options(platform: Platform) -> list[str]:
    return [f"--platform={tag}" for tag in platform.installable_tags()]


def pip(options: Sequence[str], requirements: Sequence[str]) -> str:
    command = [sys.executable, "-m", "pip", *options, "--quiet", "--no-input", "--", *requirements]
    return run(
        command, f"get {', '.join(requirements)} with pip", "check pip's index and the network"
    )
