"""TorchRec's zero-collision hash tables on the CPU.

save FOLDER        writes the checkpoints of SETUPS, and the rows that FBGEMM looks at
same SETUP=TAG...  fails unless every id gets from each tag what it gets from the first
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import torchrec
from safetensors.torch import save_file
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardedTensor, ShardingPlan
from torchrec.modules import hash_mc_evictions as evictions
from torchrec.modules import mc_modules
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

import launch
from torch_model import join_group

ROWS = {"user": 1536, "item": 384}
RANGED = {
    "input_hash_size": 1_000_003,
    "max_probe": 40,
    "opt_in_prob": 50,
    "percent_reserved_slots": 10,
}


@dataclass
class Setup:
    buckets: int  # 0 for sorted tables
    trained: bool = False
    ranks: int = 0  # 0 for one torch.save() file
    options: dict = field(default_factory=dict)


SETUPS = {
    "16": Setup(16, trained=True),
    "8": Setup(8),
    "12": Setup(12),
    "ranged-16": Setup(16, trained=True, options=RANGED),
    "ranged-8": Setup(8, options=RANGED),
    "sharded-16": Setup(16, trained=True, ranks=4),
    "sharded-8": Setup(8, ranks=2),
    "sorted": Setup(0, trained=True),
}


def ids_of(setup, table):
    generator = torch.Generator().manual_seed(ROWS[table])
    high = setup.options.get("input_hash_size", 2**63 - 1)
    return torch.randint(high, (ROWS[table] * 9 // 16,), generator=generator).unique()


def collision_module(setup, table):
    common = {"zch_size": ROWS[table], "device": torch.device("cpu"), "name": table}
    if setup.buckets == 0:
        policy = mc_modules.LFU_EvictionPolicy()
        return mc_modules.MCHManagedCollisionModule(
            **common, eviction_policy=policy, eviction_interval=1
        )
    if table == "user":
        common["track_id_freq"] = True
        common["eviction_policy_name"] = evictions.HashZchEvictionPolicyName.SINGLE_TTL_EVICTION
        common["eviction_config"] = evictions.HashZchEvictionConfig([table], single_ttl=24)
    return HashZchManagedCollisionModule(**common, total_num_buckets=setup.buckets, **setup.options)


class Model(torch.nn.Module):
    def __init__(self, setup):
        super().__init__()
        tables = [
            torchrec.EmbeddingBagConfig(rows, 4, name=table, feature_names=[table])
            for table, rows in ROWS.items()
        ]
        self.sparse = ManagedCollisionEmbeddingBagCollection(
            torchrec.EmbeddingBagCollection(tables),
            mc_modules.ManagedCollisionCollection(
                {table: collision_module(setup, table) for table in ROWS}, tables
            ),
        )
        self.head = torch.nn.Linear(8, 3)

    def forward(self, features):
        return self.head(self.sparse(features)[0].values())


def batch_of(setup):
    """Every id, each in a bag of its own."""
    ids = [ids_of(setup, table) for table in ROWS]
    lengths = [torch.arange(len(ids[0])) < len(some) for some in ids]
    return torchrec.KeyedJaggedTensor(list(ROWS), torch.cat(ids), lengths=torch.cat(lengths).int())


def first_rows(module, ids):
    """Where FBGEMM starts to probe, which is what it answers for an id that a table lacks."""
    _, sizes, offsets = module.input_mapper(ids)
    sizes = sizes - max(module.get_reserved_slots_per_bucket(), 0)
    empty = torch.full_like(module._hash_zch_identities, -1)
    lookup = {"circular_probe": True, "readonly": True, "local_sizes": sizes, "offsets": offsets}
    return torch.ops.fbgemm.zero_collision_hash(ids, empty, 1, **lookup)[0], sizes, offsets


def insert(module, ids):
    """Only FBGEMM's CUDA kernel inserts, so this claims the first free row as it does."""
    identities = module._hash_zch_identities.data
    for one, row, size, offset in zip(ids, *first_rows(module, ids), strict=True):
        probed = offset + (row - offset + torch.arange(module._max_probe)) % size
        identities[probed[identities[probed, 0] == -1][0]] = one
    taken = identities != -1
    if module._hash_zch_metadata is not None:
        module._hash_zch_metadata[taken] = (490_000 + identities[taken] % 997).int()
        module._hash_zch_runtime_meta.data[taken] = 1 + identities[taken] % 89


def look_up_only(model):
    for module in model.modules():
        if isinstance(module, HashZchManagedCollisionModule):
            module.reset_intrainer_bulk_eval_mode()
            module._hash_zch_runtime_meta = None  # the CPU kernel takes none


def modules_of(model):
    return model.sparse._managed_collision_collection._managed_collision_modules.items()


def whole_model(setup):
    torch.manual_seed(setup.buckets)
    model = Model(setup)
    if setup.trained and setup.buckets:
        for table, module in modules_of(model):
            insert(module, ids_of(setup, table))
    return model


def train_step(model, setup):
    hashed = [one for one in model.modules() if isinstance(one, HashZchManagedCollisionModule)]
    counts = [module._hash_zch_runtime_meta for module in hashed]
    look_up_only(model)
    model(batch_of(setup)).square().sum().backward()
    for module, count in zip(hashed, counts, strict=True):
        module._hash_zch_runtime_meta = count


def save_single(setup, tag):
    model = whole_model(setup)
    trainable = [one for one in model.parameters() if one.requires_grad]
    optimizer = torch.optim.Adagrad(trainable)
    if setup.trained:
        train_step(model, setup)
        optimizer.step()
    tag.mkdir(parents=True)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, tag / "all.pt")


def sharded_model(setup):
    model = whole_model(setup)
    values = {name: value.clone() for name, value in model.state_dict().items()}
    _apply_optimizer_in_backward(
        RowWiseAdagrad, model.sparse._embedding_module.parameters(), {"lr": 0.01}
    )
    sharder = ManagedCollisionEmbeddingBagCollectionSharder()
    plan = sharding_plan.construct_module_sharding_plan(
        model.sparse,
        {table: sharding_plan.row_wise() for table in ROWS},
        sharder=sharder,
        local_size=setup.ranks,
        world_size=setup.ranks,
        device_type="cpu",
    )
    model = DistributedModelParallel(
        model, plan=ShardingPlan({"sparse": plan}), sharders=[sharder], init_data_parallel=False
    )
    for name, value in model.state_dict().items():
        for shard in value.local_shards() if isinstance(value, ShardedTensor) else []:
            first = shard.metadata.shard_offsets[0]
            shard.tensor.data.copy_(values[name][first : first + len(shard.tensor)])
    return model


def on_ranks(setup, work):
    def enter(rank, meeting_file):
        join_group(rank, setup.ranks, meeting_file)
        work(sharded_model(setup))
        torch.distributed.destroy_process_group()

    launch.run_ranks(setup.ranks, enter)


def state_of(model):
    return {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}


def save_sharded(setup, tag):
    def work(model):
        if setup.trained:
            train_step(model, setup)
        dcp.save(state_of(model), checkpoint_id=tag)

    on_ranks(setup, work)


def save(folder):
    recorded = {}
    for name, setup in SETUPS.items():
        (save_sharded if setup.ranks else save_single)(setup, folder / name)
        if setup.ranks or not setup.buckets:
            continue
        model = whole_model(setup)
        look_up_only(model)
        for table, module in modules_of(model):
            ids = ids_of(setup, table)
            rows = first_rows(module, ids)[0]
            recorded[f"{name}.{table}.first_rows"] = rows.short()
            if setup.trained:
                found = module({table: torchrec.JaggedTensor(ids, lengths=torch.ones_like(ids))})
                recorded[f"{name}.{table}.rows"] = found[table].values().short()
    save_file(recorded, folder / "lookups.safetensors")


def embeddings_in(model, setup):
    look_up_only(model)
    with torch.no_grad():
        return model.sparse(batch_of(setup))[0].values()


def load_whole(setup, tag):
    model = Model(setup)
    if setup.ranks:
        state = {"model": model.state_dict()}
        dcp.load(state, checkpoint_id=tag, no_dist=True)
    else:
        state = torch.load(tag / "all.pt")
    model.load_state_dict(state["model"])
    return model


def same(arguments):
    wanted = None
    for argument in arguments:
        name, _, tag = argument.partition("=")
        setup = SETUPS[name]
        found = embeddings_in(load_whole(setup, Path(tag)), setup)
        wanted = found if wanted is None else wanted
        assert torch.equal(found, wanted), f"{tag} gives other embeddings"

        def work(model, setup=setup, tag=tag, wanted=wanted):
            state = state_of(model)
            dcp.load(state, checkpoint_id=tag)
            model.load_state_dict(state["model"])
            assert torch.equal(embeddings_in(model.module, setup), wanted), f"{tag}, sharded"

        if setup.ranks:
            on_ranks(setup, work)


if __name__ == "__main__":
    torch.set_num_threads(1)  # a thread pool does not survive the ranks' fork
    match sys.argv[1:]:
        case ["save", folder]:
            save(Path(folder))
        case ["same", *tags]:
            same(tags)
        case _:
            sys.exit(__doc__)
