"""The session of `check`, on a kernel that is made of modules."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from opcheck.importing.binding import ReferenceBinding
from opcheck.importing.kernel import KernelOfReference
from opcheck.importing.script import CannotImport
from opcheck.loading import users_traceback
from opcheck.models.session import Input, Session
from opcheck.models.torch_model import Run, TorchModel


class KernelSession(Session):
    """For the kernel of a case, on the inputs of one of its calls."""

    def __init__(
        self, kernel: KernelOfReference, tensors: Sequence[Any], request: dict[str, Any]
    ) -> None:
        reference = kernel.reference
        names = [each and each["name"] for each in request["slots"]]
        binding = ReferenceBinding(reference, request["counts"], request["attrs"])
        super().__init__(reference, names, tensors, binding)
        self._kernel = kernel
        self._wanted = [
            i for i, each in enumerate(request["wanted"]) if each and i not in kernel.frozen
        ]
        self._run = Run()

    @contextlib.contextmanager
    def _calling(self) -> Iterator[tuple[Callable[[], Any], list[Any]]]:
        kernel = self._kernel
        with kernel.lending([x if x is None else x.clone() for x in self.tensors]) as slots:
            trained = [slots[i].requires_grad_() for i in self._wanted if torch.is_grad_enabled()]
            yield lambda: kernel.observe_once(slots), trained

    def record(self, order: int) -> dict[str, Any]:
        model = TorchModel(self._calling, self._kernel.modules, self.result_shapes(), self.store)
        try:
            self._run = model.run(order, has_hooks=True)
        except Exception as error:
            raise CannotImport(f"with hooks, the kernel raised {users_traceback(error)}") from None
        return self.entries_of(self._run)

    def inputs_in(self, dtype: Any, converts_buffers: bool) -> dict[str, Input]:
        gradients = dict(zip(self._wanted, self._run.gradients, strict=False))
        return {
            name: Input(tensor, self._kernel.is_given(name), gradients.get(i))
            for i, (name, tensor) in enumerate(zip(self.names, self.tensors, strict=True))
            if name is not None
        }
