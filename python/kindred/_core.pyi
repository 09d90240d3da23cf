"""The extension module, whose source is in python/extension."""

from collections.abc import Callable
from typing import NewType, TypeAlias

from kindred._inputs import Input

VERSION: str

# Memory of the library, with the buffer protocol. It keeps its owner alive.
Buffer = NewType("Buffer", bytearray)

# A capsule that owns a kd_model or a kd_sae.
Handle = NewType("Handle", object)

# A capsule with a cancelled job that is still running, and its inputs.
Call = NewType("Call", object)

# The float32 values, their shape, the ids, the origin as JSON, and the hashes of the training rows (uint64).
FeatureData: TypeAlias = tuple[Buffer, tuple[int, int], list[str] | None, str | None, bytes]

# The shape, the CSR row starts (uintp), the column indices (uint32) and the values (float32), and the ids.
TaskData: TypeAlias = tuple[tuple[int, int], Buffer, Buffer, Buffer, list[str] | None]

# The name, the values (text or float64), and each row's index among them (uint32) unless there is a value per row.
ColumnData: TypeAlias = tuple[str, list[str] | Buffer, Buffer | None]

def list_evaluations() -> list[tuple[str, str, str, bool, str]]:
    """Return each evaluation's name, job, subject, whether it takes data, and description."""

def list_options(job: str, /) -> list[tuple[str, str, str | None, str, bool]]:
    """Return each option's name, type, placeholder, help, and whether it repeats."""

def format_output(job: str, json: str, /) -> str: ...
def run_job(
    job: str,
    operands: list[tuple[str | None, Input]],
    options: list[tuple[str, Input | None]],
    seed: int,
    thread_count: int,
    keeps_outputs: bool,
    on_progress: Callable[[bytes, bytes, int, int], None],
    warning_lists: list[str],
    abandoned_calls: list[Call],
    /,
) -> tuple[str, list[FeatureData], Handle | None, TaskData | None, list[ColumnData] | None]:
    """Run a job on a worker thread. Its warnings are appended to `warning_lists` as JSON, also if it fails.

    If it is interrupted and does not stop promptly, it is appended to `abandoned_calls`.
    """

def release_call(call: Call, /) -> bool:
    """Free the call if it has ended, and return whether it has. Waits for a file that the call is writing."""

def skip_library_destructors() -> None:
    """Make the process exit without the destructors of C libraries, which would crash a running call."""

def save_file(path: bytes, contents: bytes, /) -> None: ...
def load_tasks(path: bytes, /) -> TaskData: ...
def load_network(path: bytes, is_sae: bool, /) -> Handle: ...
def deserialize_network(contents: bytes, name: str, is_sae: bool, /) -> Handle: ...
def serialize_network(handle: Handle, /) -> bytes: ...
def describe_model(model: Handle, /) -> str: ...
def get_affine_map(model: Handle, /) -> tuple[Buffer, tuple[int, int], int, Buffer]:
    """Return the weight, its shape, the stride of its rows in elements, and the bias."""

def get_sae_shape(sae: Handle, /) -> tuple[int, int]:
    """Return the numbers of inputs and of latents."""

def project_rows(model: Handle, rows: object, /) -> tuple[FeatureData, bytes]:
    """Return the representation, and a warning that may be empty."""
