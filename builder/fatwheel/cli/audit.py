import argparse
import re
from pathlib import Path

from fatwheel.audit.auditor import Audit, audit_file
from fatwheel.audit.gpus import gpu_named
from fatwheel.audit.report import condensed, describe, to_json
from fatwheel.audit.suppliers import Fetching
from fatwheel.cli.options import (
    add_json_option,
    add_offline_option,
    add_optional_matrix,
    optional_plan,
)
from fatwheel.cli.output import counted, print_findings, print_json
from fatwheel.core.errors import (
    FAILED,
    OK,
    InputError,
    UnavailableError,
    worst_exit_code,
)
from fatwheel.core.findings import Finding, has_errors
from fatwheel.core.process import is_set
from fatwheel.platforms import PLATFORMS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a wheel, sdist or shared library, or NAME==VERSION",
    )
    add_optional_matrix(parser)
    parser.add_argument(
        "--gpu",
        action="append",
        default=[],
        type=gpu_named,
        metavar="TARGET",
        help="fail unless it has code for this card, such as gfx1100 or sm_89; may repeat",
    )
    parser.add_argument("--max-size", type=_size, metavar="SIZE", help="the budget of each file")
    parser.add_argument(
        "--platform", choices=PLATFORMS, help="of a published wheel (default: this machine's)"
    )
    parser.add_argument(
        "--python", type=_python, metavar="3.X", help="of a published wheel (default: this one)"
    )
    add_index_option(parser)
    add_offline_option(parser)
    add_json_option(parser)


def add_index_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--index-url", default="", metavar="URL", help="of a published wheel (default: pip's)"
    )


def _python(text: str) -> str:
    if not re.fullmatch(r"3\.[0-9]{1,2}t?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Python such as 3.12")
    return text


def fetching_of(arguments: argparse.Namespace) -> Fetching:
    return Fetching(arguments.offline or is_set("FATWHEEL_OFFLINE"), thorough=True)


def file_of(
    text: str, arguments: argparse.Namespace, platform: str | None = None, python: str | None = None
) -> Path:
    if "==" not in text or Path(text).exists():
        return Path(text)
    from fatwheel.audit.index import Index, published_wheel

    index = Index(arguments.index_url, offline=fetching_of(arguments).offline)
    return published_wheel(text, index, platform, python)


def _size(text: str) -> int:
    from fatwheel.matrix.settings import SIZE_EXAMPLE, read_size

    if (size := read_size(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not {SIZE_EXAMPLE}")
    return size


def run(arguments: argparse.Namespace) -> int:
    plan = optional_plan(arguments)
    audits: list[Audit] = []
    refusals: list[Finding] = []
    fetching, codes = fetching_of(arguments), [OK]
    for text in arguments.files:
        try:
            file = file_of(text, arguments, arguments.platform, arguments.python)
            audits.append(
                audit_file(
                    file, plan, gpus=arguments.gpu, max_size=arguments.max_size, fetching=fetching
                )
            )
        except (InputError, UnavailableError) as error:
            refusals += error.findings
            codes.append(error.exit_code)
    findings = [*refusals, *(finding for audit in audits for finding in audit.findings)]
    if arguments.json:
        wheels = [to_json(audit) for audit in audits]
        print_json({"wheels": wheels, "findings": [finding.to_json() for finding in findings]})
    else:
        _print(audits, refusals)
        print(_summary(len(arguments.files), findings))
    codes += [FAILED for audit in audits if has_errors(audit.findings)]
    return worst_exit_code(codes)


def _print(audits: list[Audit], refusals: list[Finding]) -> None:
    for audit in audits:
        print("\n".join(describe(audit)), end="\n\n")
    print_findings([*refusals, *(finding for audit in audits for finding in condensed(audit))])


def _summary(files: int, findings: list[Finding]) -> str:
    errors = sum(finding.severity == "error" for finding in findings)
    counts = f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}"
    return f"{counted(files, 'file')}: {counts}"
