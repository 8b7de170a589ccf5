"""Starting the network on the next views while the caller works on this one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice
from typing import Protocol, TypeVar

from torch import Tensor

from rafpn.inference.inputs import ViewBatch
from rafpn.inference.tiling import Layout
from rafpn.media.threads import drawn_early

T = TypeVar("T")


class Scheduler(Protocol):
    """Runs a network's passes in other threads. It is called from one thread, in the order of the work."""

    @property
    def places(self) -> int:
        """How many passes can run at once. With 0, each has to wait for its turn."""
        ...

    def expect(self, frames: Mapping[Layout, int]) -> None:
        """At least so many frames of each layout are about to come."""
        ...

    def settle(self) -> None:
        """Make now whatever choices would follow the work, so that no result depends on what came before it."""
        ...

    def start(self, job: Callable[[], T], pixels: Tensor, alone: bool) -> "Future[T] | None":
        """`job` runs the network on `pixels`. None leaves it to the caller. `alone` says that no other is coming."""
        ...

    def beside(self, job: Callable[[], T]) -> T:
        """The result of a small job in PyTorch, run so that it takes one core at most from the passes."""
        ...


def started_ahead(
    batches: Iterable[ViewBatch], job: Callable[[ViewBatch], T], scheduler: Scheduler | None
) -> Iterator[tuple[ViewBatch, "Future[T] | None"]]:
    """Each batch in order, with its job if that has been started."""
    if scheduler is None:
        yield from ((batch, None) for batch in batches)
        return
    batches = iter(batches)
    first_two = list(islice(batches, 2))

    def start(batch: ViewBatch) -> tuple[ViewBatch, "Future[T] | None"]:
        for slot in batch.slots:
            if slot.view == slot.layout.views[0] and not slot.started:
                scheduler.expect({slot.layout: 1})
        if not batch.needs_network:
            return batch, None
        return batch, scheduler.start(partial(job, batch), batch.pixels, alone=len(first_two) == 1)

    yield from drawn_early(map(start, chain(first_two, batches)), lambda _: scheduler.places)
