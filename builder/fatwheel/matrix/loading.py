from pathlib import Path

from fatwheel.core.errors import InputError
from fatwheel.matrix import MATRIX_NAME as MATRIX_NAME
from fatwheel.matrix.document import MAX_BYTES, Node, parse_document
from fatwheel.matrix.model import SCHEMA_VERSION, Matrix
from fatwheel.matrix.problems import Place, Problems, quoted
from fatwheel.matrix.readers import Record


def read_matrix(file: Path, problems: Problems, content: bytes | None = None) -> Matrix:
    """Read what can be read. Faults go to `problems`, so that planning can add its own to them."""
    root = parse_document(content or _read_bytes(file), problems)
    _check_schema_version(root, problems)
    matrix: Matrix | None = Record(Matrix).read(root, Place(root.line), problems)
    if matrix is None:
        raise problems.as_error()
    if matrix.schema is None and not problems.touches("schema"):
        fix = f"add `schema: {SCHEMA_VERSION}`"
        problems.add("missing-key", Place(root.line, "schema"), "`schema` is missing", fix)
    if not matrix.targets and not problems.touches("targets"):
        fix = "add `targets:` with `cpu:`, `cuda:` or `rocm:` below it"
        problems.add("missing-key", Place(root.line, "targets"), "there are no targets", fix)
    return matrix


def _read_bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        fix = f"run in the folder of {MATRIX_NAME}, or pass -m FILE"
        raise InputError(f"cannot read {file}: {error.strerror}", fix) from error


def _check_schema_version(root: Node, problems: Problems) -> None:
    """Refuse another format version alone: its keys would only give misleading errors."""
    if isinstance(root.value, dict) and "schema" in root.value:
        line, node = root.value["schema"]
        if isinstance(node.value, str) and node.value.strip() != str(SCHEMA_VERSION):
            message = f"this fatwheel reads schema {SCHEMA_VERSION}, not {quoted(node.value)}"
            fix = f"upgrade fatwheel, or write `schema: {SCHEMA_VERSION}`"
            problems.add("unknown-schema", Place(line, "schema"), message, fix)
            raise problems.as_error()
