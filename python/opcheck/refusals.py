"""What an exception from a kernel call means."""

import dis
import re
import traceback
from typing import Any

from opcheck.calling import CannotCompare, OutOfBounds, Unsupported, WrongResult
from opcheck.emulation.launching import SHARED_BYTES_ON_HOPPER
from opcheck.emulation.switch import is_emulating
from opcheck.loading import users_traceback

# How the frameworks say that they cannot differentiate something.
_NO_DERIVATIVE = re.compile(
    r"not implemented|differentiate twice|double backward|do(es)? not support (JVP|autodiff)"
    r"|no autograd formula|[Dd]ifferentiation rule|TracerArrayConversionError|doesn't have any grad"
    r"|must implement either the backward|Linearization failed|cannot be differentiated"
    r"|forward[- ]mode (AD|autodiff)|forward AD|override the setup_context"
    r"|Cannot access data pointer|call numpy\(\) on Tensor that requires grad"
)
EMULATION_HINT = '"device": "emulated" runs Triton kernels on the CPU'
# How code fails that takes a GPU for granted.
NEEDS_GPU = re.compile(
    r"0 active drivers|no NVIDIA driver|not compiled with CUDA|No CUDA GPUs|driver .* too old"
)
# How Triton and Pallas say that there is no GPU, and what runs them without one.
_WITHOUT_GPU = {
    "0 active drivers": f"Triton sees no GPU. {EMULATION_HINT}, and so does its interpreter if "
    "TRITON_INTERPRET=1 is set before they are defined",
    "Only interpret mode is supported": "Pallas sees no GPU. Give pallas_call interpret=True",
}
_NO_MEMORY = re.compile(r"out of memory|OUT_OF_MEMORY|RESOURCE_EXHAUSTED|ALLOC_FAILED", re.I)
# The errors after which a process cannot use its GPU again.
_STICKY = re.compile(
    r"illegal.(memory|address|instruction)|misaligned.address|device-side assert|launch.fail"
    r"|EXECUTION_FAILED|CUDA_ERROR_ASSERT|launch.timed.?out|invalid program counter"
    r"|hardware.stack|ECC.(error|UNCORRECTABLE)",
    re.I,
)
_FRAMEWORKS = ("torch", "jax", "jaxlib", "numpy", "paddle", "mindspore", "opcheck")


def _places(error: Exception) -> list[tuple[str, str]]:
    """The module and the function of each frame."""
    return [
        (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]


def _lacks_derivative(error: Exception) -> bool:
    """Pallas has no words for it: its rules fail in whatever way they happen to."""
    return _NO_DERIVATIVE.search(f"{type(error).__name__}: {error}") is not None or any(
        module.startswith("jax._src.pallas") and re.search("jvp|transpose|lineariz", function)
        for module, function in _places(error)
    )


def _is_deliberate(error: Exception) -> bool:
    """Whether an `assert` or a `raise` of the kernel's own did it, and not a framework's op."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None:
        return False
    module, function = _places(error)[-1]
    if module.split(".")[0] in _FRAMEWORKS:
        return module == "torch" and function in ("_check_with", "_assert")
    return last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def _is_for_newer_card(error: Exception) -> bool:
    """Such a Triton kernel is not wrong, though the emulator cannot run it."""
    if not is_emulating():
        return False
    if getattr(error, "name", None) == "shared memory":
        return bool(getattr(error, "required", 0) <= SHARED_BYTES_ON_HOPPER)
    return any(each in str(error) for each in ("not supported in this architecture", "SM90+"))


def reply_on_gpu(error: Exception, lasting_error: str) -> dict[str, Any] | None:
    """None unless the device itself failed."""
    if lasting_error or _STICKY.search(str(error)):
        return {"status": "crashed", "message": (lasting_error or str(error)).splitlines()[0]}
    if _NO_MEMORY.search(str(error)):
        remedy = "Make the case smaller, or lower --gpu-jobs"
        return {"status": "unavailable", "message": f"the GPU has too little free memory. {remedy}"}
    return None


def reply_to(error: Exception, order: int, is_frameworks_own: bool) -> dict[str, Any]:
    if isinstance(error, OutOfBounds):
        return {"status": "out_of_bounds", "message": str(error)}
    if isinstance(error, CannotCompare):
        return {"status": "unavailable", "message": str(error)}
    if _is_for_newer_card(error):
        reason = f"it needs a newer card than an A100: {str(error).splitlines()[-1]}"
        return {"status": "unsupported", "message": reason}
    for words, remedy in _WITHOUT_GPU.items():
        if str(error).startswith(words):
            return {"status": "unsupported", "message": remedy}
    lacks = isinstance(error, Unsupported | NotImplementedError)
    lacks = lacks or (order > 0 and _lacks_derivative(error))
    # A framework that refuses loudly has given no wrong result.
    if lacks or (is_frameworks_own and not isinstance(error, AssertionError)):
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        return {"status": "unsupported", "message": reason}
    message = str(error) if isinstance(error, WrongResult) else users_traceback(error)
    reply = {"status": "error", "message": message}
    return reply | {"deliberate": True} if _is_deliberate(error) else reply
