"""Language models and real text to train them on, cheap enough for one CPU core."""

import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MASK_EVERY = 6
TEXT_FILES = 40
TEXT_FILE_CHARACTERS = 20_000

Tensors = dict[str, torch.Tensor]


def library_sources() -> Iterator[str]:
    """Text that every machine with Python has."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))[:TEXT_FILES]:
        yield path.read_text(encoding="utf-8", errors="replace")[:TEXT_FILE_CHARACTERS]


class Task:
    """Encoders predict masked tokens and decoders the next one, through the tied embedding."""

    def __init__(
        self, model: Any, tokens: list[int], mask_token: int | None, batch: int, length: int
    ) -> None:
        self.model = model.train()
        self._tokens = torch.tensor(tokens)
        self._mask_token = mask_token
        self._batch = batch
        self._length = length

    def weights(self, dtype: torch.dtype = torch.float32) -> Tensors:
        """Copies, which later steps leave alone."""
        return {
            name: weight.detach().to(dtype, copy=True).contiguous()
            for name, weight in self.model.named_parameters()
        }

    def loss(self, replaced: Mapping[str, torch.Tensor] | None = None) -> torch.Tensor:
        """The loss on a new batch, with `replaced` standing in for the weights that it names."""
        starts = torch.randint(len(self._tokens) - self._length, (self._batch, 1))
        tokens = self._tokens[starts + torch.arange(self._length)]
        inputs = tokens.clone()
        if self._mask_token is None:
            asked, answers = slice(0, -1), tokens[:, 1:]
        else:
            asked = slice(MASK_EVERY // 2, None, MASK_EVERY)
            answers = tokens[:, asked]
            inputs[:, asked] = self._mask_token
        hidden = torch.func.functional_call(self.model, dict(replaced or {}), (inputs,))[0]
        logits = hidden[:, asked] @ self.model.get_input_embeddings().weight.T
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), answers.flatten())

    def adamw(self, rate: float) -> torch.optim.AdamW:
        return torch.optim.AdamW(self.model.parameters(), lr=rate, fused=True)

    def train(self, optimizer: torch.optim.Optimizer, steps: int) -> None:
        for _ in range(steps):
            descend(optimizer, self.loss())


class LanguageTask(Task):
    """Fine-tunes a pretrained model."""

    def __init__(self, model: str = DEFAULT_MODEL, batch: int = 2, length: int = 32) -> None:
        from transformers import AutoModel, AutoTokenizer  # takes seconds, and is seldom needed

        torch.manual_seed(0)
        pretrained = AutoModel.from_pretrained(model, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(model)
        encoded = tokenizer(list(library_sources()), add_special_tokens=False, verbose=False)
        tokens = [token for file in encoded["input_ids"] for token in file]
        super().__init__(pretrained, tokens, tokenizer.mask_token_id, batch, length)


class ByteDecoderTask(Task):
    """Trains a GPT-2 of 12.6 million weights from scratch, on 512 bytes a step.

    Its embeddings are 1% of its weights, so no large part rests while the others move.
    """

    def __init__(self) -> None:
        from transformers import GPT2Config, GPT2Model

        torch.manual_seed(0)
        batch, length = 4, 128
        config = GPT2Config(
            vocab_size=256,
            n_positions=length,
            n_embd=384,
            n_layer=7,
            n_head=6,
            activation_function="gelu_pytorch_tanh",
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            bos_token_id=None,
            eos_token_id=None,
            use_cache=False,
        )
        text = "".join(library_sources()).encode()
        super().__init__(GPT2Model(config), list(text), None, batch, length)


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()
