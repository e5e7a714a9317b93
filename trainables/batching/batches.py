"""Orders the training data. A batch is a function of the seed and the step, so resuming needs no state."""

import numpy as np

from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Arrays, Windows
from trainables.tokenization.config import CLS, SEP

BATCHES_PER_POOL = 32


class WindowBatches:
    """Gives each step a batch of shuffled windows, all of one size and of similar lengths.

    A batch is a function of the seed and the step, so resuming needs no state.
    """

    def __init__(self, windows: Windows, batch_size: int, seed: int, pad_to_multiple: int) -> None:
        self._windows, self._batch_size, self._seed = windows, batch_size, seed
        self._pad_to_multiple = pad_to_multiple
        self._steps_per_epoch = -(-len(windows.question) // batch_size)
        self._shuffle(0)

    def __call__(self, step: int) -> Arrays:
        """Returns the batch of this step."""
        epoch, position = divmod(step, self._steps_per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        return self._windows.gather(self._order[position], self._pad_to_multiple)

    def _shuffle(self, epoch: int) -> None:
        random, lengths = np.random.default_rng([self._seed, epoch]), self._windows.lengths
        # The last batch is filled up from the first, so that no window is dropped.
        order = np.resize(random.permutation(len(lengths)), (self._steps_per_epoch, self._batch_size))
        for first in range(0, len(order), BATCHES_PER_POOL):
            pool = order[first : first + BATCHES_PER_POOL]
            by_length = pool.ravel()[np.argsort(lengths[pool.ravel()], kind="stable")]
            pool[:] = random.permutation(by_length.reshape(pool.shape))
        self._epoch, self._order = epoch, order


class BlockBatches:
    """Gives each step a batch of blocks for pretraining.

    The shuffled examples are joined as context, SEP, question, SEP, and cut into blocks that open with CLS.
    """

    def __init__(self, data: EncodedSplit, block_length: int, batch_size: int, seed: int) -> None:
        self._data, self._seed = data, seed
        self._shape = (batch_size, block_length - 1)
        self._lengths = data.texts.lengths
        questions = len(data.labels)
        self._pass_length = int(self._lengths[:questions].sum() + self._lengths[data.labels["context"]].sum())
        self._pass_length += 2 * questions
        self._shuffle(0)

    def __call__(self, step: int) -> Arrays:
        """Returns the batch of this step."""
        size = self._shape[0] * self._shape[1]
        passes, positions = np.divmod(step * size + np.arange(size), self._pass_length)
        text, within = np.empty(size, np.int64), np.empty(size, np.int64)
        for number in np.unique(passes):
            if number != self._pass:
                self._shuffle(int(number))
            now = passes == number
            piece = np.searchsorted(self._starts, positions[now], side="right") - 1
            text[now], within[now] = self._texts[piece], positions[now] - self._starts[piece]
        in_text = within < self._lengths[text]
        tokens = self._data.texts.tokens.take((self._data.texts.bounds[text] + within) * in_text)
        return {
            "id": self._blocks(np.where(in_text, tokens["id"], SEP), CLS),
            "shape": self._blocks(tokens["shape"] * in_text, 0),
            "in_context": self._blocks(in_text & (text >= len(self._data.labels)), 0),
        }

    def _blocks(self, stream: np.ndarray, opening: int) -> np.ndarray:
        return np.insert(stream.reshape(self._shape), 0, opening, axis=1)

    def _shuffle(self, number: int) -> None:
        questions = np.random.default_rng([self._seed, number]).permutation(len(self._data.labels))
        self._pass = number
        self._texts = np.stack([self._data.labels["context"][questions], questions], axis=1).ravel()
        sizes = self._lengths[self._texts] + 1
        self._starts = np.cumsum(sizes) - sizes
