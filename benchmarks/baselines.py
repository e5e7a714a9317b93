"""The baselines of `benchmarks.training`: training as a researcher would write it with stock parts."""

from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from trainables.batching.corpus import Corpus
from trainables.batching.windows import BlockBatches, Windows
from trainables.models.bidaf import BidafSolver, BiLstm
from trainables.models.config import EncoderConfig
from trainables.stages.pretrain import PretrainConfig
from trainables.tasks.span import span_losses
from trainables.tokenization.config import MASK, PAD, SPECIAL_TOKENS
from trainables.training.device import Device

TakeStep = Callable[[], None]
IGNORED = -100


def electra_style(corpus: Corpus, config: PretrainConfig, device: Device, compiled: bool) -> TakeStep:
    """Returns a step of paper 1's pretraining, with its four passes, on RoBERTa from `transformers`."""
    from transformers import RobertaForMaskedLM

    size = corpus.tokenizer.size
    model = RobertaForMaskedLM(_roberta_config(size, config))
    forward, update = _prepared(model, device, compiled)
    batches, steps = BlockBatches(corpus.train, config.block_length, config.batch_size, 0), count()

    def take_step() -> None:
        ids = device.put({"id": batches(next(steps))["id"]})["id"].long()
        chosen = (torch.rand_like(ids, dtype=torch.float) < config.mask_rate) & (ids >= SPECIAL_TOKENS)
        draw = torch.rand_like(ids, dtype=torch.float)
        shown = torch.where(draw < 0.8, MASK, torch.where(draw < 0.9, torch.randint_like(ids, size), ids))
        with device.autocast():
            masked = forward(input_ids=torch.where(chosen, shown, ids), labels=torch.where(chosen, ids, IGNORED))
            chances = (masked.logits.detach()[chosen].float() / config.temperature).softmax(dim=-1)
            loss = masked.loss
            for drawn in torch.multinomial(chances, config.samples, replacement=True).T:
                restored = forward(input_ids=ids.masked_scatter(chosen, drawn), labels=ids)
                loss = loss + config.all_tokens_weight * restored.loss
        update(loss / (1 + config.samples * config.all_tokens_weight))

    return take_step


def pretrained_solver(folder: Path, dropout: float | None = None, attention: str | None = None) -> nn.Module:
    """Loads a downloaded encoder as the stock question answering model, in fp32."""
    from transformers import AutoModelForQuestionAnswering

    from trainables.models.hub_loading import load_model, read_config

    config = read_config(folder)
    if dropout is not None:
        config.update({key: dropout for key in config.to_dict() if "dropout" in key})
    return load_model(AutoModelForQuestionAnswering, folder, config, dtype=torch.float32, attn_implementation=attention)


def finetuning(
    model: nn.Module, windows: Windows, batch_size: int, device: Device, padded: bool, compiled: bool = False
) -> TakeStep:
    """Returns a finetuning step on shuffled batches, padded to the window's length or to their longest row."""
    forward, update = _prepared(model, device, compiled)
    batches = _shuffled(windows, batch_size, windows.config.window_length if padded else 8, device)

    segments = getattr(model.config, "type_vocab_size", 0) > 1

    def take_step() -> None:
        batch = next(batches)
        with device.autocast():
            output = forward(
                input_ids=batch["id"].long(),
                attention_mask=batch["present"].long(),
                **{"token_type_ids": batch["in_second"].long()} if segments else {},
                start_positions=batch["answer_first"],
                end_positions=batch["answer_last"],
            )
        update(output.loss)

    return take_step


class PackedBiLstm(nn.Module):
    """The usual bidirectional LSTM on packed sequences, with the weights of one of ours."""

    def __init__(self, like: BiLstm) -> None:
        super().__init__()
        self.lstm = nn.LSTM(like.onward.input_size, like.onward.hidden_size, batch_first=True, bidirectional=True)
        backward = {f"{name}_reverse": weight for name, weight in like.backward.state_dict().items()}
        self.lstm.load_state_dict(like.onward.state_dict() | backward)
        self.dropout = like.dropout

    def forward(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        """Returns the states of both directions, padded to the input's length."""
        packed = self.lstm(pack_padded_sequence(hidden, lengths.cpu(), batch_first=True, enforce_sorted=False))[0]
        return self.dropout(pad_packed_sequence(packed, batch_first=True, total_length=hidden.shape[1])[0])


def with_packed_lstms(model: BidafSolver) -> BidafSolver:
    """Replaces each of the model's LSTMs with a packed one, in place, and returns the model."""
    for name, module in list(model.named_modules()):
        if isinstance(module, BiLstm):
            model.set_submodule(name, PackedBiLstm(module))
    return model


def bidaf(model: BidafSolver, windows: Windows, batch_size: int, device: Device) -> TakeStep:
    """Returns a BiDAF step in fp32, with packed LSTMs and unsorted batches. Unlike ours, it averages no weights."""
    model = with_packed_lstms(model).to(device.target).train()
    optimizer, batches = torch.optim.Adadelta(model.parameters(), 0.5), _shuffled(windows, batch_size, 1, device)
    return lambda: _update(model, optimizer, span_losses(model, next(batches), 1.0)["loss"])


def _roberta_config(vocab_size: int, config: EncoderConfig) -> Any:
    from transformers import RobertaConfig

    width, dropout = config.width, config.dropout
    inner, heads = config.feed_forward_ratio * width, width // config.head_width
    shape = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads}
    dropouts = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    sizes = {"vocab_size": vocab_size, "num_hidden_layers": config.layers, "max_position_embeddings": 514}
    return RobertaConfig.from_dict({**shape, **dropouts, **sizes, "pad_token_id": PAD})


def _prepared(model: nn.Module, device: Device, compiled: bool) -> tuple[Callable[..., Any], Callable[[Tensor], None]]:
    optimizer = torch.optim.AdamW(model.to(device.target).train().parameters(), 3e-5, fused=True)
    return torch.compile(model) if compiled else model, lambda loss: _update(model, optimizer, loss)


def _update(model: nn.Module, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


def _shuffled(windows: Windows, batch_size: int, pad_to_multiple: int, device: Device) -> Iterator[dict[str, Tensor]]:
    chance = np.random.default_rng(0)
    while True:
        yield device.put(windows.gather(chance.integers(len(windows.question), size=batch_size), pad_to_multiple))
