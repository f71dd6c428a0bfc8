"""check and transfer, on what TorchRec saved and against the rows that FBGEMM looked at."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from mounting import BINARY
from refusals import refusal

FIXTURES = Path(__file__).parents[1] / "fixtures"
LOOKUPS = load_file(FIXTURES / "torchrec/lookups.safetensors")
MODULES = "sparse._managed_collision_collection._managed_collision_modules"
RANGED = ["--input-hash-size", "1000003", "--max-probe", "40", "--reserved-percent", "10"]


def buffer(table, leaf):
    return f"{MODULES}.{table}._hash_zch_{leaf}"


def weight(table):
    return f"sparse._embedding_module.embedding_bags.{table}.weight"


def copied(mount, *names):
    return [shutil.copytree(FIXTURES / "torchrec" / name, mount.path / name) for name in names]


def edited(mount, fixture, name, edit):
    state = torch.load(FIXTURES / "torchrec" / fixture / "all.pt")
    edit(state)
    (mount.path / name).mkdir()
    torch.save(state, mount.path / name / "all.pt")
    return mount.path / name


def leaves(state, prefix=""):
    found = {}
    for key, value in state.items():
        if isinstance(value, dict):
            found |= leaves(value, f"{prefix}{key}.")
        elif isinstance(value, torch.Tensor):
            found[f"{prefix}{key}".removeprefix("model.")] = value
    return found


@pytest.fixture
def tensors_in(tmp_path):
    def load(tag):
        if (tag / "all.pt").exists():
            return leaves(torch.load(tag / "all.pt"))
        dcp_to_torch_save(tag, tmp_path / "joined.pt")
        return leaves(torch.load(tmp_path / "joined.pt", weights_only=False))

    return load


def report(*arguments, status=0):
    command = [BINARY, *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def probe(identities, ids, first_rows, buckets, max_probe=128, reserved_percent=0):
    """Each id's row, or -1. Like training, it gives up at an empty row."""
    held = identities.flatten().tolist()
    size = len(held) // buckets
    probed = size - size * reserved_percent // 100

    def row_of(wanted, first):
        for step in range(max_probe):
            row = first - first % size + (first % size + step) % probed
            if held[row] in (wanted, -1):
                return row if held[row] == wanted else -1
        return -1

    return torch.tensor(list(map(row_of, ids.tolist(), first_rows.tolist())))


def follow_ids(old, new, table, source, target, buckets, **settings):
    """Checks all that belongs to the ids that `new` has. Gives the old rows of the others."""
    old_rows = LOOKUPS[f"{source}.{table}.rows"].long()
    ids = old[buffer(table, "identities")][old_rows, 0]
    identities = new[buffer(table, "identities")]
    rows = probe(identities, ids, LOOKUPS[f"{target}.{table}.first_rows"], buckets, **settings)
    found = rows >= 0
    assert found.sum() == (identities != -1).sum()
    per_row = [name for name, value in new.items() if value.shape[:1] == identities.shape[:1]]
    assert len(per_row) >= 3
    for name in per_row:
        assert torch.equal(new[name][rows[found]], old[name][old_rows[found]]), name
    return old_rows[~found]


@pytest.mark.parametrize(
    ("source", "target", "flags"),
    [
        ("16", "8", []),
        ("16", "8", ["--memory", "1K"]),
        ("16", "12", ["--rehash"]),
        ("sharded-16", "sharded-8", ["--memory", "5K"]),
    ],
)
def test_each_id_keeps_its_rows(mount, tensors_in, source, target, flags):
    tags = copied(mount, source, target)
    assert report("check", *tags, "--rehash")["verdict"] == "re-bucket"
    mount.run("transfer", *tags, "--into", mount.path / "new", *flags)
    old, fresh, new = map(tensors_in, [*tags, mount.path / "new"])
    buckets = target.removeprefix("sharded-")
    for table in ("user", "item"):
        assert len(follow_ids(old, new, table, "16", buckets, int(buckets))) == 0
        assert new[buffer(table, "bucket")].item() == int(buckets)
        empty = new[buffer(table, "identities")][:, 0] == -1
        assert torch.equal(new[weight(table)][empty], fresh[weight(table)][empty])
    empty = new[buffer("user", "identities")] == -1
    assert torch.equal(new[buffer("user", "metadata")] == -1, empty)
    assert torch.equal(new["head.weight"], old["head.weight"])
    assert not torch.equal(new["head.weight"], fresh["head.weight"])


def test_a_single_file_goes_into_shards(mount, tensors_in):
    source, target = copied(mount, "16", "sharded-8")
    assert "--exclude" in refusal("check", source, target)  # the optimizers differ
    mount.run("transfer", source, target, "--into", mount.path / "new", "--exclude", "optimizer.*")
    old, new = tensors_in(source), tensors_in(mount.path / "new")
    model = {name: value for name, value in new.items() if not name.startswith("optimizer")}
    assert len(follow_ids(old, model, "user", "16", "8", 8)) == 0


def test_bucket_counts_decide_the_verdict(mount):
    sixteen, eight, twelve = copied(mount, "16", "8", "12")
    assert report("check", sixteen, sixteen)["verdict"] == "copy"
    assert report("check", eight, sixteen, status=1)["verdict"] == "incompatible"
    user = report("check", sixteen, twelve, status=1)["tables"][0]
    assert (user["name"], user["verdict"]) == ("user", "incompatible")
    assert user["source"] == {"rows": 1536, "buckets": 16}
    assert user["target"] == {"rows": 1536, "buckets": 12}
    message = refusal("transfer", sixteen, twelve, "--into", mount.path / "new")
    assert "table user: the source's 16 buckets are not a multiple of the target's 12" in message
    assert not (mount.path / "new").exists()


def test_settings_are_tried_on_the_ids(mount, tensors_in):
    tags = copied(mount, "ranged-16", "ranged-8")
    for flags in (RANGED[2:], RANGED[:4], [*RANGED, "--max-probe", "user=2"]):
        assert "are not where TorchRec looks" in refusal("check", *tags, *flags)
    assert "matches 'usr'" in refusal("check", *tags, "--max-probe", "usr=2")
    mount.run("transfer", *tags, "--into", mount.path / "new", *RANGED)
    old, new = tensors_in(tags[0]), tensors_in(mount.path / "new")
    for table in ("user", "item"):
        settings = {"max_probe": 40, "reserved_percent": 10}
        assert len(follow_ids(old, new, table, "ranged-16", "ranged-8", 8, **settings)) == 0


def test_an_older_checkpoint_needs_its_true_bucket_count(mount):
    def forget(state):
        for table in ("user", "item"):
            del state["model"][buffer(table, "bucket")]

    older, (eight,) = edited(mount, "16", "older", forget), copied(mount, "8")
    assert "give --source-buckets" in refusal("check", older, eight)
    assert "are not where" in refusal("check", older, eight, "--source-buckets", "8")
    assert "records 8 buckets" in refusal("check", eight, eight, "--target-buckets", "4")
    assert report("check", older, eight, "--source-buckets", "16")["verdict"] == "re-bucket"


def test_ids_that_do_not_fit_are_counted_and_the_oldest_go(mount, tensors_in):
    tags = copied(mount, "16", "8")
    command = ["transfer", *tags, "--into", mount.path / "new", "--target-max-probe", "user=2"]
    refused = report(*command, status=1)
    assert refused["tag"] is None
    assert not (mount.path / "new").exists()
    assert report(*command, "--allow-drop")["dropped"] == refused["dropped"] > 0
    old, new = tensors_in(tags[0]), tensors_in(mount.path / "new")
    lost = follow_ids(old, new, "user", "16", "8", 8, max_probe=2)
    assert len(lost) == refused["dropped"]
    hours = old[buffer("user", "metadata")].double()
    assert hours[lost].mean() < hours[hours > 0].mean() - 100


def test_rows_are_never_split_or_guessed(mount, tensors_in):
    def add(state):
        state["model"]["bias"] = state["model"][buffer("item", "identities")][:, 0].clone()

    tags = [edited(mount, name, name, add) for name in ("16", "8")]
    assert "--per-row 'item=bias'" in refusal("check", *tags)
    flags = ["--per-row", "item=bias", "--per-row", "item=optimizer.*"]
    assert "choose all or none" in refusal("check", *tags, *flags, "--exclude", weight("user"))
    mount.run("transfer", *tags, "--into", mount.path / "new", *flags)
    assert (
        len(follow_ids(*map(tensors_in, [tags[0], mount.path / "new"]), "item", "16", "8", 8)) == 0
    )
    no_user = ["--exclude", "*user*", "--exclude", "optimizer.0.*"]
    plain = report("check", *tags, "--not-per-row", "bias", *flags[2:], *no_user)
    assert [table["name"] for table in plain["tables"]] == ["item"]
    assert {one["name"]: one["status"] for one in plain["tensors"]}["bias"] == "copy"


def test_ids_do_not_move_without_embeddings(mount):
    def pad(state):
        state["model"]["padded"] = torch.cat([state["model"].pop(weight("item")), torch.ones(1, 4)])

    tags = [edited(mount, name, name, pad) for name in ("16", "8")]
    assert "table item: no tensor with its 384 rows" in refusal("check", *tags)


def test_sorted_tables_are_copied_only_to_the_same_segments(mount):
    def halve(state):
        state["model"][f"{MODULES}.item._output_segments_tensor"][1:3] = torch.tensor([192, 384])

    (whole,), halves = copied(mount, "sorted"), edited(mount, "sorted", "halves", halve)
    assert [table["verdict"] for table in report("check", whole, whole)["tables"]] == ["copy"] * 2
    assert "table item: " in refusal("check", halves, whole)


def test_ordinary_tensors(mount):
    values = torch.randn(600, 500)
    source, target, new = (mount.path / f"{name}.safetensors" for name in "abc")
    shared = {"same": values, "cast": values + 1, "shape": torch.ones(3), "type": torch.ones(2)}
    save_file(shared | {"extra": torch.ones(1)}, source)
    kept = {"shape": torch.zeros(4), "type": torch.zeros(2).int(), "missing": torch.zeros(1)}
    save_file(kept | {"same": values * 0, "cast": values.bfloat16()}, target)
    found = report("check", source, target, status=1)["tensors"]
    statuses = {name: name for name in ("cast", "shape", "type", "extra", "missing")}
    assert {one["name"]: one["status"] for one in found} == statuses | {"same": "copy"}
    mount.run("transfer", source, target, "--into", new, "--include", "same", "--include", "cast")
    wanted = kept | {"same": values, "cast": (values + 1).bfloat16()}
    torch.testing.assert_close(load_file(new), wanted, rtol=0, atol=0)
    assert "exists" in refusal("transfer", source, source, "--into", new)


def statuses_of(*arguments, status=0):
    return {one["name"]: one["status"] for one in report(*arguments, status=status)["tensors"]}


def saved(tag, **files):
    tag.mkdir()
    for name, state in files.items():
        torch.save(state, tag / f"{name}.pt")
    return tag


def test_globs_take_names_and_files_as_in_diff(mount):
    weights = {"body": torch.ones(2), "head": torch.ones(3)}
    state = {"state": {"head": {"exp_avg": torch.ones(3)}}}
    tag = saved(mount.path / "tag", model=weights, optimizer=state)
    moment = {"optimizer.head.exp_avg"}
    for glob, kept in {
        "head*": {"head"} | moment,
        "model.safetensors:head*": {"head"},
        "optimizer.pt": moment,
        "optimizer.safetensors": moment,
        "optimizer.*": moment,
        "model.*": set(),
    }.items():
        found = statuses_of("check", tag, tag, "--exclude", glob)
        assert {name for name in found if found[name] == "keep"} == kept, glob
    assert "matches 'hed'" in refusal("check", tag, tag, "--include", "hed")
    assert "leaves no tensor" in refusal("check", tag, tag, "--exclude", "*")


def test_what_is_allowed_but_doubtful_gets_a_remark(mount):
    weights, state = {"b": torch.ones(2)}, {"state": {0: {"exp_avg": torch.ones(2)}}}
    source = saved(mount.path / "source", model={"a": torch.ones(2)} | weights, optimizer=state)
    target = saved(mount.path / "target", model=weights, optimizer=state, master=weights)
    command = [BINARY, "check", source, target, "--exclude", "master.*", "--exclude", "typo"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    for words in ("'typo' matches no", "master weights stay", "they go by number"):
        assert words in done.stderr
    assert statuses_of("check", source, target)["optimizer.0.exp_avg"] == "keep"
    assert statuses_of("check", source, target, "--include", "*")["optimizer.0.exp_avg"] == "copy"


def test_master_weights_come_from_the_weights_if_the_source_has_none(mount):
    values, new = torch.randn(4).to(torch.bfloat16), mount.path / "new"
    source = saved(mount.path / "source", model={"w": values})
    target = saved(mount.path / "target", model={"w": values * 0}, master={"w": torch.zeros(4)})
    mount.run("transfer", source, target, "--into", new)
    assert load_file(new / ".views/master.safetensors")["w"].equal(values.float())


def test_masters_that_stay_in_the_optimizers_state_get_a_remark(mount):
    weights, state = {"w": torch.ones(2)}, {"state": {0: {"master_param": torch.zeros(2)}}}
    source = saved(mount.path / "source", model=weights)
    target = saved(mount.path / "target", model=weights, optimizer=state)
    command = [BINARY, "check", source, target, "--exclude", "optimizer.*"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert "master weights stay" in done.stderr


def test_fp8_is_not_cast_without_its_scales(mount):
    narrow = saved(mount.path / "narrow", model={"w": torch.ones(2).to(torch.float8_e4m3fn)})
    wide = saved(mount.path / "wide", model={"w": torch.ones(2)})
    for tags in ((narrow, wide), (wide, narrow)):
        assert statuses_of("check", *tags, status=1) == {"w": "type"}


def test_a_tied_weight_follows_its_twin(mount):
    values, tied, new = torch.randn(4), torch.zeros(4), mount.path / "new"
    source = saved(mount.path / "source", model={"wte": values})
    target = saved(mount.path / "target", model={"wte": tied, "head": tied})
    assert "exclude both or neither" in refusal("check", source, target, "--exclude", "head")
    mount.run("transfer", source, target, "--into", new)
    assert torch.equal(torch.load(new / "model.pt")["head"], values)


@pytest.mark.parametrize("run", ["dcp", "paddle/sharded"])
def test_every_piece_of_a_sharded_target_is_written(mount, run):
    source, target = (
        shutil.copytree(FIXTURES / run / name, mount.path / name) for name in ("step-3", "step-2")
    )
    mount.run("transfer", source, target, "--into", mount.path / "new")
    for view in (".views/model.safetensors", ".views/optimizer.safetensors"):
        new = (mount.path / "new" / view).read_bytes()
        assert new == (source / view).read_bytes() != (target / view).read_bytes()


def test_a_deepspeed_checkpoint_is_a_source_but_no_target(mount):
    run = shutil.copytree(FIXTURES / "deepspeed/2-ranks/zero3", mount.path / "run")
    old, joined, new = run / "global_step2", mount.path / "old.safetensors", mount.path / "new"
    assert "DeepSpeed ZeRO-3" in refusal("transfer", run, old, "--into", new)
    mount.run("consolidate", old, joined)
    mount.run("transfer", run, joined, "--into", new)
    assert (
        new.read_bytes() == (run / ".views/model.safetensors").read_bytes() != joined.read_bytes()
    )
