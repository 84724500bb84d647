"""Batched sampling from a Hugging Face model. `policy=local` and the CPU rollout server share it."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from shared.policy.attention import speed_up
from shared.policy.base import Take
from shared.policy.decoding import DecodingJob, DecodingRow, decode
from shared.policy.prefix_cache import PrefixCache
from shared.products import speed_up_products

Answer = TypeVar("Answer")
_LEAST_STEPS = 16  # before a batch is made up anew, which copies its keys and values


def is_large(model: Any) -> bool:
    """Whether its arithmetic outweighs the cost of each call, so that more threads or a better kernel would help."""
    return bool(model.num_parameters() > 10**7)


class Generator:
    """A queue of jobs for one model, which decodes them in batches, off the event loop.

    Jobs that arrive while a batch decodes join it soon. With no prefix cache, they wait for the next batch.
    """

    def __init__(
        self, model: Any, batch_tokens: int = 16_384, cache_gb: float = 4, gather_seconds: float = 0.003
    ) -> None:
        self.model = model.eval()
        position_bytes = speed_up(model)
        if is_large(model):
            speed_up_products()
        self._capacity = int(cache_gb * 1e9 / position_bytes) if position_bytes else 0  # in positions
        self._prefixes = PrefixCache(self._capacity) if self._capacity else None
        self._batch_tokens = batch_tokens
        self._gather_seconds = gather_seconds
        self._open: dict[DecodingRow, asyncio.Future[None]] = {}  # in the order of arrival
        self._worker: asyncio.Task[None] | None = None
        self._lock = threading.Lock()  # held by whatever uses the model
        self._arrivals = 0  # all the jobs that have ever come
        self._users = 0  # the calls of `use_model` that have the model or wait for it

    async def use_model(self, work: Callable[..., Answer], *arguments: Any) -> Answer:
        """Run `work` off the event loop, while nothing else uses the model."""

        def alone() -> Answer:
            with self._lock:
                return work(*arguments)

        self._users += 1
        try:
            return await asyncio.to_thread(alone)
        finally:
            self._users -= 1

    async def load_weights(self, weights: Mapping[str, Any]) -> None:
        """Replace the model's weights, and empty the prefix cache. A job that is under way goes on with them."""

        def load() -> None:
            self.model.load_state_dict(weights, strict=True)
            if self._prefixes:
                self._prefixes = PrefixCache(self._capacity)

        await self.use_model(load)

    async def generate(self, job: DecodingJob, take: Take | None = None) -> tuple[list[int], list[float]]:
        """The ids that are sampled for a job, and their log-probabilities. `take` is given each as it comes."""
        row = DecodingRow(job)
        loop = asyncio.get_running_loop()
        if take:
            row.on_token = lambda: loop.call_soon_threadsafe(self._hand_over, row, take, len(row.ids) - 1)
        self._open[row] = loop.create_future()
        self._arrivals += 1
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            await self._open[row]
            return row.ids, row.logprobs
        finally:
            row.abandoned = True  # if its rollout ran out of time, or its client hung up
            del self._open[row]

    def _hand_over(self, row: DecodingRow, take: Take, place: int) -> None:
        if row not in self._open or self._open[row].done():
            return
        try:
            if take([row.ids[place]], [row.logprobs[place]]):
                self._finish(row)
        except Exception as error:  # it would otherwise be lost in the event loop's log
            self._finish(row, error)

    async def _work(self) -> None:
        while True:
            await self._gather()
            waiting = [row for row, future in self._open.items() if not future.done()]
            if not waiting:
                return
            try:
                await self.use_model(self._decode, waiting, self._arrivals, asyncio.get_running_loop())
            except Exception as error:
                for row in waiting:
                    self._finish(row, error)

    async def _gather(self) -> None:
        """Wait while jobs keep coming, for at most 20 times `gather_seconds`."""
        deadline = time.monotonic() + 20 * self._gather_seconds
        seen = -1
        while seen != self._arrivals and time.monotonic() < deadline:
            seen = self._arrivals
            await asyncio.sleep(self._gather_seconds)

    def _decode(self, waiting: list[DecodingRow], arrivals: int, loop: asyncio.AbstractEventLoop) -> None:
        """Decode as many rows as fit. `waiting` is cut down to those, so that a failure is theirs alone."""
        size = self._fitting(waiting)
        has_room = size == len(waiting)
        del waiting[size:]

        def pause(steps: int) -> bool:
            model_is_wanted = self._users > 1
            jobs_could_join = has_room and self._arrivals > arrivals
            resumable = sum(map(len, waiting)) <= self._capacity
            return steps >= _LEAST_STEPS and (model_is_wanted or jobs_could_join) and resumable

        def finished(row: DecodingRow) -> None:
            loop.call_soon_threadsafe(self._finish, row)

        decode(self.model, waiting, self._prefixes, finished, pause, self._batch_tokens)

    def _fitting(self, rows: list[DecodingRow]) -> int:
        """How many of the first rows fit: what must be read within batch_tokens, and all within the cache's size."""
        total_room = max(self._capacity, self._batch_tokens)
        most_new = 0
        most_cached = 0
        for count, row in enumerate(rows, 1):
            cached = self._prefixes.longest(row.name)[0] if self._prefixes else 0
            most_new = max(most_new, len(row) - cached)
            most_cached = max(most_cached, cached)
            fits = count * most_new <= self._batch_tokens and count * (most_new + most_cached) <= total_room
            if not fits and count > 1:  # the first is taken, however long
                return count - 1
        return len(rows)

    def _finish(self, row: DecodingRow, error: Exception | None = None) -> None:
        future = self._open.get(row)
        if future is None or future.done():
            return
        if error:
            future.set_exception(error)
        else:
            future.set_result(None)
