"""BiDAF, as in the CS224N starter that both papers build on, with paper 2's character encoder."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from trainables.models.config import BidafConfig
from trainables.models.encoder import MATCH_KINDS, WordVectors, match_features
from trainables.models.heads import BARRED, span_log_probabilities
from trainables.tokenization.tokenizers import CHARACTERS
from trainables.tokenization.words import IDF_BUCKETS

CHARACTER_TAPS = 5


class BidafEncoder(nn.Module):
    """BiDAF up to its modelling layers. It reads windows of CLS, context, SEP, question, where CLS means no answer."""

    def __init__(self, config: BidafConfig, words: WordVectors, question_length: int) -> None:
        super().__init__()
        self.config, self.question_length = config, question_length
        width, dropout = config.width, config.dropout
        self.summary_width = 10 * width
        self.words = words
        self.characters = CharacterEncoder(config.character_width, width) if config.characters else None
        self.projection = nn.Linear(words.table.width + width * config.characters, width, bias=False)
        self.matches = nn.Embedding(MATCH_KINDS * IDF_BUCKETS, width) if config.match_embedding else None
        self.highways = nn.Sequential(Highway(width), Highway(width))
        self.reading = BiLstm(width, width, dropout)
        self.attention = BidirectionalAttention(2 * width, dropout)
        self.modelling = nn.ModuleList([BiLstm(8 * width, width, dropout), BiLstm(2 * width, width, dropout)])
        self.dropout = nn.Dropout(dropout)

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the attention's and the modelling layers' outputs, [batch, length, *], and the contexts' lengths."""
        embedded = self._embed(batch)
        context_lengths, question_lengths = batch["in_context"].sum(1) + 1, batch["in_question"].sum(1) + 1
        length = embedded.shape[1]
        into_question = torch.arange(min(self.question_length + 1, length), device=embedded.device)
        places = (context_lengths[:, None] + into_question).clamp(max=length - 1)
        question = self.reading(embedded.take_along_dim(places[..., None], dim=1), question_lengths)
        context = self.reading(embedded, context_lengths)
        attended = self.attention(context, question, context_lengths, question_lengths)
        modelled = attended
        for layer in self.modelling:
            modelled = layer(modelled, context_lengths)
        return attended, modelled, context_lengths

    def summarise(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Returns one vector for each window, taken at CLS, for a classifier."""
        attended, modelled, _ = self(batch)
        return torch.cat([attended[:, 0], modelled[:, 0]], dim=-1)

    def _embed(self, batch: Mapping[str, Tensor]) -> Tensor:
        vectors = self.words(batch["id"])
        if self.characters is not None:
            vectors = torch.cat([vectors, self.characters(batch["characters"])], dim=-1)
        embedded = self.projection(self.dropout(vectors))
        if self.matches is not None:
            embedded = embedded + self.matches(match_features(batch))
        return self.highways(embedded)


class BidafSolver(nn.Module):
    """BiDAF with its output layer, which finds an answer's start and end."""

    sums_losses = True  # The starter does so, and its rate for Adadelta depends on that.

    def __init__(self, encoder: BidafEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        width = encoder.config.width
        self.before_end = BiLstm(2 * width, width, encoder.config.dropout)
        self.from_attention = nn.Linear(8 * width, 2)
        self.start, self.end = nn.Linear(2 * width, 1), nn.Linear(2 * width, 1)

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities of the start and of the end, each [batch, length]."""
        attended, modelled, lengths = self.encoder(batch)
        with torch.autocast(attended.device.type, enabled=False):
            sides = torch.cat([self.start(modelled), self.end(self.before_end(modelled, lengths))], dim=-1)
            return span_log_probabilities(self.from_attention(attended.float()) + sides, batch)


class CharacterEncoder(nn.Module):
    """A CNN that makes a word's vector from its characters."""

    def __init__(self, character_width: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(CHARACTERS, character_width, padding_idx=0)
        self.convolution = nn.Conv2d(character_width, width, (1, CHARACTER_TAPS))
        self.highway = Highway(width)

    def forward(self, characters: Tensor) -> Tensor:
        """Turns character ids, [batch, length, characters], into vectors, [batch, length, width]."""
        image = self.embedding(characters.int()).permute(0, 3, 1, 2)  # With channels last, there is no copy.
        return self.highway(self.convolution(image).permute(0, 2, 3, 1).amax(dim=2).relu())


class Highway(nn.Module):
    """A highway layer, in which a learned gate mixes the input with a transformation of it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate_and_change = nn.Linear(width, 2 * width)

    def forward(self, hidden: Tensor) -> Tensor:
        """Returns the gated mixture, in the input's shape."""
        gate, change = self.gate_and_change(hidden).chunk(2, dim=-1)
        return hidden + gate.sigmoid() * (change.relu() - hidden)


class BiLstm(nn.Module):
    """A bidirectional LSTM that gives what a packed one does, by reversing each row within its length.

    Unpacked, the fused kernels of cuDNN and oneDNN apply, and no length is read back from the device.
    """

    def __init__(self, input_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.onward, self.backward = (nn.LSTM(input_width, width, batch_first=True) for _ in range(2))
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        """Returns both directions' states side by side, [batch, length, 2 * width]."""
        position = torch.arange(hidden.shape[1], device=hidden.device)
        mirror = torch.where(position < lengths[:, None], lengths[:, None] - 1 - position, position)
        rows = mirror + hidden.shape[1] * torch.arange(len(hidden), device=hidden.device)[:, None]
        with torch.autocast(hidden.device.type, enabled=False):  # autocast would give cuDNN fp16, even for bf16.
            onward = self.onward(hidden.float())[0]
            backward = Mirror.apply(self.backward(Mirror.apply(hidden, rows).float())[0], rows)
        return self.dropout(torch.cat([onward, backward], dim=-1))


class Mirror(torch.autograd.Function):
    """Exchanges positions in pairs. That is its own inverse, so the gradient needs no scatter."""

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, hidden: Tensor, rows: Tensor) -> Tensor:
        """Gives each position the state at the flat index that `rows` names for it."""
        context.save_for_backward(rows)
        return hidden.flatten(0, 1).index_select(0, rows.flatten()).view(hidden.shape)

    @staticmethod
    def backward(context: torch.autograd.function.BackwardCFunction, gradient: Tensor) -> tuple[Tensor, None]:
        """Applies the same exchange to the gradient."""
        return Mirror.apply(gradient, *context.saved_tensors), None


class BidirectionalAttention(nn.Module):
    """BiDAF's attention from the context to the question, and from the question to the context."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.of_context, self.of_question = nn.Linear(width, 1), nn.Linear(width, 1, bias=False)
        self.of_product = nn.Parameter(torch.empty(width).uniform_(-1, 1) * (3 / width) ** 0.5)
        self.dropout = nn.Dropout(dropout)

    def forward(self, context: Tensor, question: Tensor, context_lengths: Tensor, question_lengths: Tensor) -> Tensor:
        """Returns each context token's state joined with what it attends to, [batch, context, 4 * width]."""
        thinned_context, thinned_question = self.dropout(context), self.dropout(question)
        similarity = (  # [batch, context, question]
            self.of_context(thinned_context)
            + self.of_question(thinned_question).mT
            + thinned_context @ (thinned_question * self.of_product).mT
        )
        barred = max(BARRED, torch.finfo(similarity.dtype).min)  # fp16 cannot hold BARRED.
        rows = similarity.masked_fill(_past(question_lengths, question)[:, None], barred).softmax(dim=2)
        columns = similarity.masked_fill(_past(context_lengths, context)[..., None], barred).softmax(dim=1)
        to_question, to_context = rows @ question, rows @ (columns.mT @ context)
        return torch.cat([context, to_question, context * to_question, context * to_context], dim=-1)


def _past(lengths: Tensor, texts: Tensor) -> Tensor:
    """Marks the positions that lie past each text's length."""
    return torch.arange(texts.shape[1], device=texts.device) >= lengths[:, None]
