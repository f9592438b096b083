"""Joining the requests of several threads into one batch."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Generic, TypeVar

import pandas as pd

Key = TypeVar("Key", bound=Hashable)

# A request of more texts gains nothing from company.
MOST_TEXTS = 64


@dataclass(eq=False)
class _Request:
    texts: Sequence[str]
    key: Hashable
    answer: pd.DataFrame | Exception | None = None


class Batcher(Generic[Key]):
    """No request waits for company: those that come while a batch runs make up the next one."""

    def __init__(self, run: Callable[[Sequence[str], Key], pd.DataFrame]) -> None:
        self._run, self._changed = run, threading.Condition()
        self._waiting: list[_Request] = []
        self._running = False

    def keep_to_one_thread(self) -> None:
        """For a server: malloc and oneDNN keep memory for each thread that has run a batch."""
        run, thread = self._run, ThreadPoolExecutor(1)
        self._run = lambda texts, key: thread.submit(run, texts, key).result()

    def __call__(self, texts: Sequence[str], key: Key) -> pd.DataFrame:
        """A row for each text. Only requests with one `key` share a batch."""
        if len(texts) >= MOST_TEXTS:
            return self._run(texts, key)
        own = _Request(texts, key)
        with self._changed:
            self._waiting.append(own)
            try:
                self._changed.wait_for(lambda: own.answer is not None or not self._running)
            finally:
                self._waiting.remove(own)
            leads = own.answer is None
            if leads:
                self._running, batch = True, self._with_company(own)
        if leads:
            try:
                self._answer(batch, key)
            finally:
                with self._changed:
                    self._running = False
                    self._changed.notify_all()
        if isinstance(own.answer, Exception):
            raise own.answer
        return own.answer

    def _with_company(self, own: _Request) -> list[_Request]:
        alike = [own, *(each for each in self._waiting if each.key == own.key and each.answer is None)]
        totals = accumulate(len(each.texts) for each in alike)
        return [each for each, total in zip(alike, totals, strict=True) if total <= MOST_TEXTS]

    def _answer(self, batch: list[_Request], key: Key) -> None:
        try:
            frame = self._run([text for each in batch for text in each.texts], key)
        except Exception as error:  # It belongs to the request that caused it, and fails no other.
            if len(batch) == 1:
                batch[0].answer = error
            for each in batch if len(batch) > 1 else ():
                self._answer([each], key)
            return
        spans = pairwise(accumulate((len(each.texts) for each in batch), initial=0))
        for each, (start, end) in zip(batch, spans, strict=True):
            each.answer = frame.iloc[start:end] if len(batch) > 1 else frame
