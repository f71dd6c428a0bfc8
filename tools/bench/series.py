"""Makes series of checkpoints by really training, and keeps them for later runs.

Each series is a folder of tags: WORK/RECIPE/SERIES/step-N/FILE.
"""

import argparse
import dataclasses
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file

from training import DEFAULT_MODEL, ByteDecoderTask, LanguageTask, Tensors, descend

DEFAULT_WORK = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ckptfs/series"
TOP_K_DENSITY = 0.001
LORA_RANK = 8
EMBEDDING_WIDTH = 64
EMBEDDING_BATCH = 2048
REAL_PAIR = "distilbert-sst2"
REAL_PAIR_MODELS = (
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that a series depends on, and so the key that it is cached under."""

    model: str = DEFAULT_MODEL
    saves: int = 10
    batch: int = 2
    length: int = 32
    rows: int = 200_000

    def folder_name(self) -> str:
        model = self.model.strip("/").replace("/", "--")
        return f"{model}-{self.saves}saves-{self.batch}x{self.length}-{self.rows}rows"

    def task(self) -> LanguageTask:
        return LanguageTask(self.model, self.batch, self.length)

    def save_steps(self, every: int) -> range:
        return range(every, every * self.saves + 1, every)


@dataclasses.dataclass(frozen=True)
class Save:
    """One file of one tag. It must be written before training goes on."""

    series: str
    step: int
    file: str
    contents: Tensors | dict[str, object]

    def write(self, series_folder: Path) -> None:
        path = series_folder / f"step-{self.step}" / self.file
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors":
            save_file({k: v for k, v in self.contents.items() if isinstance(v, torch.Tensor)}, path)
        else:
            torch.save(self.contents, path)


def full_fine_tune(recipe: Recipe) -> Iterator[Save]:
    """AdamW at 5e-5 on all weights, a save every 25 steps."""
    task = recipe.task()
    optimizer = task.adamw(5e-5)
    for step in recipe.save_steps(every=25):
        task.train(optimizer, 25)
        master, rounded = task.weights(), task.weights(torch.bfloat16)
        state: dict[str, object] = {"master": master, "optimizer": optimizer.state_dict()}
        yield Save("dense-fp32", step, "model.safetensors", master)
        yield Save("dense-bf16", step, "model.safetensors", rounded)
        yield Save("mixed-adam", step, "model.safetensors", rounded)
        yield Save("mixed-adam", step, "optimizer.pt", state)


def decoder(recipe: Recipe) -> Iterator[Save]:
    """The rate and the saves of `full_fine_tune`, on a model that is nearly all dense matrices."""
    task = ByteDecoderTask()
    optimizer = task.adamw(5e-5)
    for step in recipe.save_steps(every=25):
        task.train(optimizer, 25)
        yield Save("decoder-bf16", step, "model.safetensors", task.weights(torch.bfloat16))


def low_rate(recipe: Recipe) -> Iterator[Save]:
    """AdamW at 1e-6 on fp32 master weights, as in RL post-training; bf16 saved at every step."""
    task = recipe.task()
    optimizer = task.adamw(1e-6)
    for step in recipe.save_steps(every=1):
        task.train(optimizer, 1)
        yield Save("lowlr-bf16", step, "model.safetensors", task.weights(torch.bfloat16))


def apply_largest(weight: torch.Tensor, memory: torch.Tensor) -> None:
    """Moves the largest of the updates that `memory` holds back into `weight`."""
    largest = memory.abs().topk(max(1, int(len(memory) * TOP_K_DENSITY)), sorted=False).indices
    weight.detach().view(-1)[largest] -= memory[largest]
    memory[largest] = 0


def top_k(recipe: Recipe) -> Iterator[Save]:
    """Top-k SGD with error memory, 0.1% of each tensor a step, a save every 5 steps."""
    task = recipe.task()
    memories = [(weight, torch.zeros(weight.numel())) for weight in task.model.parameters()]
    for step in recipe.save_steps(every=5):
        for _ in range(5):
            task.model.zero_grad()
            torch.autograd.backward(task.loss())
            for weight, memory in memories:
                if weight.grad is not None:
                    apply_largest(weight, memory.add_(weight.grad.flatten(), alpha=1e-3))
        yield Save("topk-fp32", step, "model.pt", task.weights())


def merged_lora(recipe: Recipe) -> Iterator[Save]:
    """The base, then rank-8 adapters on the attention matrices, merged every 10 steps."""
    task = recipe.task()
    task.model.requires_grad_(False)
    base = task.weights()
    adapters = {
        name: (
            torch.zeros(weight.shape[0], LORA_RANK, requires_grad=True),
            (torch.randn(LORA_RANK, weight.shape[1]) / weight.shape[1] ** 0.5).requires_grad_(),
        )
        for name, weight in base.items()
        if weight.ndim == 2 and ("attn" in name or "attention" in name)
    }
    optimizer = torch.optim.AdamW([f for pair in adapters.values() for f in pair], lr=2e-4)

    def merged() -> Tensors:
        return {name: base[name] + up @ down for name, (up, down) in adapters.items()}

    yield Save("lora-merged", 0, "model.safetensors", base)
    for step in recipe.save_steps(every=10)[:-1]:
        for _ in range(10):
            descend(optimizer, task.loss(merged()))
        weights = base | {name: weight.detach() for name, weight in merged().items()}
        yield Save("lora-merged", step, "model.safetensors", weights)


def sparse_embedding(recipe: Recipe) -> Iterator[Save]:
    """A table learns synthetic clicks on power-law ids by sparse Adagrad, saved every 20 steps."""
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "Sparse invariant checks")  # from within Adagrad
    table = torch.nn.Embedding(recipe.rows, EMBEDDING_WIDTH, sparse=True)
    torch.nn.init.normal_(table.weight, std=0.05)
    optimizer = torch.optim.Adagrad(table.parameters(), lr=0.01)
    popularity = 1 / (torch.randperm(recipe.rows) + 1.0)
    truth = torch.randn(recipe.rows, EMBEDDING_WIDTH)
    for step in recipe.save_steps(every=20):
        for _ in range(20):
            ids = torch.multinomial(popularity, EMBEDDING_BATCH, replacement=True)
            users = torch.randn(EMBEDDING_BATCH, EMBEDDING_WIDTH)
            clicks = torch.bernoulli((truth[ids] * users).sum(1).sigmoid())
            scores = (table(ids) * users).sum(1)
            descend(optimizer, torch.nn.functional.binary_cross_entropy_with_logits(scores, clicks))
        state: dict[str, object] = {
            "model": table.state_dict(),
            "optimizer": optimizer.state_dict(),
        }
        yield Save("embedding", step, "checkpoint.pt", state)


# The run that makes each series. Series that share a run are made together.
RUNS: dict[str, Callable[[Recipe], Iterator[Save]]] = {
    "lowlr-bf16": low_rate,
    "embedding": sparse_embedding,
    "lora-merged": merged_lora,
    "topk-fp32": top_k,
    "dense-fp32": full_fine_tune,
    "dense-bf16": full_fine_tune,
    "mixed-adam": full_fine_tune,
    "decoder-bf16": decoder,
}


def make(names: list[str], recipe: Recipe, work: Path) -> dict[str, Path]:
    """The folder of each named series, training only for those that `work` lacks."""
    folders = {name: work / recipe.folder_name() / name for name in names}
    # A series gets its own name only when whole, so an interrupted run is never reused.
    drafts = {name: f.with_suffix(".partial") for name, f in folders.items() if not f.exists()}
    for run in dict.fromkeys(RUNS[name] for name in drafts):
        wanted = [name for name in drafts if RUNS[name] is run]
        print(f"training {', '.join(wanted)}", file=sys.stderr)
        for name in wanted:
            shutil.rmtree(drafts[name], ignore_errors=True)
        for save in run(recipe):
            if save.series in wanted:
                save.write(drafts[save.series])
        for name in wanted:
            drafts[name].rename(folders[name])
    return folders


def real_pair(work: Path) -> Path:
    """A published model and a published fine-tune of it, as a series of two."""
    folder = work / REAL_PAIR
    if not folder.exists():
        from huggingface_hub import hf_hub_download

        draft = folder.with_suffix(".partial")
        for step, model in enumerate(REAL_PAIR_MODELS):
            path = draft / f"step-{step}/model.safetensors"
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(hf_hub_download(model, path.name), path)
        draft.rename(folder)
    return folder


def folders_of(names: list[str], recipe: Recipe, work: Path) -> dict[str, Path]:
    """As `make`, but `names` may include the real pair."""
    trained = make([name for name in names if name != REAL_PAIR], recipe, work)
    return {name: trained.get(name) or real_pair(work) for name in names}


def tags(series_folder: Path) -> list[Path]:
    """In the order in which they were saved."""
    return sorted(series_folder.iterdir(), key=lambda tag: int(tag.name.removeprefix("step-")))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, Recipe()
    add("--work", type=Path, default=DEFAULT_WORK, help="where the series are kept")
    add("--model", default=default.model, help="a Hugging Face model's name or folder")
    add("--saves", type=positive, default=default.saves, help="tags in a series")
    add("--batch", type=positive, default=default.batch, help="sequences in a step")
    add("--length", type=positive, default=default.length, help="tokens in a sequence")
    add("--rows", type=positive, default=default.rows, help="rows of the embedding table")


def recipe_from(options: argparse.Namespace) -> Recipe:
    return Recipe(options.model, options.saves, options.batch, options.length, options.rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("series", nargs="*", default=list(RUNS), help="the series to make")
    add_recipe_options(parser)
    options = parser.parse_args()
    if unknown := [name for name in options.series if name not in RUNS]:
        parser.error(f"no series is called {unknown[0]}; choose from {', '.join(RUNS)}")
    for folder in make(options.series, recipe_from(options), options.work).values():
        print(folder)


if __name__ == "__main__":
    main()
