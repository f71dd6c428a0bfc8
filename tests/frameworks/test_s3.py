"""The real binary and real mounts against SeaweedFS, through a relay that can count and hold."""

import errno
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

from s3_server import KEY_ID, SECRET
from sites import LIMIT_SECONDS, contents, finish, random_files, under, wait_until, write
from speed_remote import costs_with, traffic_figures

UNSHARED_SIZE = 1_100_000  # smaller files share objects


def test_a_reader_sees_two_writers_and_their_conflict(site):
    ranks = {machine: random_files(2, stem=machine) for machine in ("a", "b")}
    for machine, files in ranks.items():
        site.save(f"{machine}/store", "run/step-1", files | {"config.json": machine.encode()})
    list(ThreadPoolExecutor().map(site.push, ["a/store", "b/store"]))
    assert "conflict: several nodes wrote run/step-1/config.json" in site.push("a/store")
    expected = under("run/step-1", ranks["a"] | ranks["b"] | {"config.json": b"b"})
    with site.reader() as reader:
        assert contents(reader.path) == expected
        (other,) = (reader.path / "run/step-1/.history").iterdir()
        assert other.read_bytes() == b"a"
    for machine in ("a", "b", "c"):
        site.run("pull", site.url, ".", "--store", f"{machine}/store")
    site.relay.is_down = True
    for machine in ("a", "b", "c"):
        with site.mount(machine) as offline:
            assert contents(offline.path) == expected


@pytest.mark.parametrize("victim", ["server", "pusher"])
def test_a_push_resumes_after_a_kill(site, server, victim):
    files = random_files(4, size=UNSHARED_SIZE)
    site.save("a", "step-1", files)
    with site.holding([b"PUT ", b"/data/"], after=2) as reached:
        push = site.start("push", ".", site.url, "--store", "a")
        assert reached.wait(LIMIT_SECONDS)
        wait_until(lambda: len(server.objects(f"{site.prefix}/data")) == 2)
        (server if victim == "server" else push).kill()
    if victim == "server":
        try:
            assert "cannot reach" in finish(push, status=1)
        finally:
            server.start()
    else:
        finish(push, status=-signal.SIGKILL)
    assert site.read() == {}
    before = site.relay.sent
    site.push("a")
    assert site.relay.sent - before < 2 * UNSHARED_SIZE + 100_000
    assert site.read() == under("step-1", files)
    assert not server.objects(f"{site.prefix}/locks")


@pytest.mark.parametrize("command", ["push", "gc"])
def test_an_interrupt_leaves_no_lock(site, server, command):
    site.save("a", "step-1", random_files())
    site.push("a")
    arguments = [".", site.url, "--store", "a"] if command == "push" else ["--remote", site.url]
    site.save("a", "step-2", random_files())
    words = [b"PUT ", b"/data/"] if command == "push" else [b"GET ", b"data%2F"]
    with site.holding(words) as reached:
        process = site.start(command, *arguments)
        assert reached.wait(LIMIT_SECONDS)
        assert server.objects(f"{site.prefix}/locks")
        process.send_signal(signal.SIGINT)
        finish(process, status=-signal.SIGINT)
    assert not server.objects(f"{site.prefix}/locks")


def test_a_missing_object_is_named_and_pushed_again(site, server):
    lost, sound = random_files(), random_files()
    site.save("a", "step-1", lost)
    site.push("a")
    (key,) = server.objects(f"{site.prefix}/data")
    site.save("a", "step-2", sound)
    site.push("a")
    server.remove(key)
    assert f"{key} is missing" in site.run("pull", site.url, ".", "--store", "b/store", status=1)
    with site.mount("b") as pulled:
        assert contents(pulled.path) == under("step-2", sound)
    with site.mount("c", "--remote", site.url) as reader:
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            contents(reader.path / "step-1")
        site.push("a")
        assert contents(reader.path / "step-1") == lost


def test_refusals_are_explained_and_secrets_stay_out(site):
    site.save("a", "step-1", random_files())
    wrong, nothing = (
        "wrong-secret-0123456789",
        {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""},
    )
    mount = ["mount", "b", "ckpt", "--remote", site.url]
    outputs = [
        (site.push("a", status=1, AWS_SECRET_ACCESS_KEY=wrong), "refuses the credentials"),
        (site.push("a", status=1, AWS_ACCESS_KEY_ID="unknown"), "refuses the credentials"),
        (site.run(*mount, status=1, AWS_SECRET_ACCESS_KEY=wrong), "refuses the credentials"),
        (site.push("a", status=1, **nothing), "no S3 credentials"),
        (site.push("a", status=1, AWS_NO_SIGN_REQUEST="yes"), "unsigned request may not put"),
        (site.run("pull", "s3://no-such/x", ".", "--store", "b", status=1), "has no bucket"),
        (site.run(*mount, status=1), "nothing has been pushed"),
        (site.push("a"), "Pushed 1 file"),
        (
            site.run("pull", site.url, ".", "--store", "b", AWS_NO_SIGN_REQUEST="1", **nothing),
            "Pulled",
        ),
    ]
    for output, expected in outputs:
        assert expected in output
    with site.mount("c", "--remote", site.url, "--push") as reader:
        contents(reader.path)
        printed = "".join(output for output, _ in outputs) + json.dumps(reader.status())
    for data in [printed.encode(), *contents(site.folder).values()]:
        assert not any(secret.encode() in data for secret in (SECRET, KEY_ID, wrong))


def test_a_command_in_a_mount_uses_its_callers_settings(site):
    keys = f"[team]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
    write(site.folder / ".aws", {"credentials": keys.encode()})
    site.environment |= {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    with site.mount("a") as writer:
        write(writer.path / "step-1", random_files())
        assert "Pushed 1 file" in site.run("push", writer.path, site.url, AWS_PROFILE="team")
        assert "no S3 credentials" in site.run("push", writer.path, site.url, status=1)


def test_a_credential_process_gets_its_callers_folder_and_variables(site):
    keys = json.dumps({"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET})
    profile = b"[profile job]\ncredential_process = sh -c 'cat \"$KEYS\"'\n"
    write(site.folder / ".aws", {"config": profile})
    write(site.folder, {"keys.json": keys.encode()})
    site.environment |= {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    job = {"AWS_DEFAULT_PROFILE": "job", "KEYS": "keys.json"}
    files = random_files()
    with site.mount("a") as writer:
        write(writer.path / "step-1", files)
        site.run("push", writer.path, site.url, **job)
    site.run("mount", "b", "ckpt", "--remote", site.url, **job)
    try:
        assert contents(site.folder / "ckpt/step-1") == files
    finally:
        site.run("unmount", "ckpt")


def test_gc_claims_no_space_in_a_bucket_with_object_lock(site, server):
    server.add_locked_bucket("locked")
    site.url = "s3://locked/project"
    site.save("a", "step-1", random_files())
    site.push("a")
    report = json.loads(site.run("gc", "--remote", site.url, "--delete", "step-1", "--json"))
    assert report["freed_bytes"] == 0
    assert report["noncurrent_bytes"] > 0


def test_tls_is_verified(site, server):
    files = random_files()
    site.save("a", "step-1", files)
    site.environment["AWS_ENDPOINT_URL"] = server.tls_url
    assert "certificate is not trusted" in site.push("a", status=1)
    # Relative, since a daemon leaves its folder.
    site.environment["AWS_CA_BUNDLE"] = os.path.relpath(server.certificate, site.folder)
    by_name = server.tls_url.replace("127.0.0.1", "localhost")
    assert "certificate is not trusted" in site.push("a", status=1, AWS_ENDPOINT_URL=by_name)
    site.push("a")
    try:
        site.run("mount", "b", "ckpt", "--remote", site.url)
        assert contents(site.folder / "ckpt") == under("step-1", files)
    finally:
        site.start("unmount", "--now", "--store", "b").communicate(timeout=LIMIT_SECONDS)


def test_listings_go_past_a_thousand_objects(site, server):
    files = random_files()
    site.save("a", "step-1", files)
    site.push("a")
    needed = server.objects(f"{site.prefix}/data")
    # They sort first, so the real objects are on the second page.
    for number in range(1010):
        server.add(f"{site.prefix}/data/{number:032x}.blocks")
    assert "Nothing new" in site.push("a")
    assert json.loads(site.run("gc", "--remote", site.url, "--json"))["removed_objects"] == 1010
    assert server.objects(f"{site.prefix}/data") == needed
    assert site.read() == under("step-1", files)


def test_a_pull_joins_the_requests_for_small_tensors(site):
    source = site.folder / "source"
    source.mkdir()
    save_file({f"w{n}": torch.randn(100, 100) for n in range(60)}, source / "model.safetensors")
    site.run("import", source, "step-1", "--store", "a")
    site.push("a")
    requests = []
    site.relay.before_sending = requests.append
    site.run("pull", site.url, ".", "--store", "b/store")
    assert 0 < sum(b".blocks " in request for request in requests) < 5
    with site.mount("b") as pulled:
        assert contents(pulled.path / "step-1") == contents(source)


def test_mounts_carry_on_through_an_outage(site):
    first, second = random_files(), random_files()
    with (
        site.mount("a", "--remote", site.url, "--push") as writer,
        site.mount("b", "--remote", site.url) as reader,
    ):
        site.relay.is_down = True
        write(writer.path / "step-1", first)
        assert "Still mounted" in site.run("unmount", writer.path, status=1)
        wait_until(lambda: any("cannot reach" in error for error in writer.status()["errors"]))
        assert [one["path"] for one in writer.status()["remote"]["unpushed"]] == ["step-1"]
        site.relay.is_down = False
        wait_until((reader.path / "step-1").exists)
        assert contents(reader.path) == under("step-1", first)
        wait_until(lambda: not writer.status()["errors"])
        assert writer.status()["remote"]["unpushed"] == []
        write(writer.path / "step-2", second)  # and unmounted at once
    assert site.read() == under("step-1", first) | under("step-2", second)


def test_gc_spares_what_a_push_builds_on(site, server):
    shared, unneeded = (random_files(size=UNSHARED_SIZE, stem=stem) for stem in ("rank", "old"))
    site.save("a/store", "step-1", shared | unneeded)
    with site.mount("a") as writer:
        site.run("push", writer.path, site.url)
        shutil.rmtree(writer.path / "step-1")
        write(writer.path / "step-2", shared)
        with site.holding([b"PUT ", b"/log/"]) as reached:
            push = site.start("push", writer.path, site.url)
            assert reached.wait(LIMIT_SECONDS)
            site.relay.before_sending = None
            gc = ["gc", "--remote", site.url, "--delete", "step-1"]
            assert "a push is at work" in site.run(*gc, "--wait", "0s", status=1)
            assert len(server.objects(f"{site.prefix}/data")) == 2
            waiting = site.start(*gc)
            wait_until(lambda: len(server.objects(f"{site.prefix}/locks")) == 2)
        finish(push)
        finish(waiting)
    assert len(server.objects(f"{site.prefix}/data")) == 1
    assert site.read() == under("step-2", shared)


def test_a_store_on_a_network_filesystem_draws_a_warning(site, mount):
    """A mount stands in for one, since the warning covers FUSE."""
    site.save("a", "step-1", random_files())
    site.push("a")
    assert "warning" not in site.run("pull", site.url, ".", "--store", "local")
    assert "network filesystem" in site.run("pull", site.url, ".", "--store", mount.path / "store")


def test_a_push_takes_no_more_requests_with_more_tags_than_a_listing_holds(site):
    few, many = (costs_with(site.relay, site.folder, tags, idle_seconds=1) for tags in (10, 1100))
    assert 0 < many.push_requests <= few.push_requests


def test_pushes_and_reads_move_few_bytes(server, tmp_path):
    """`tools/benchmark remote` takes the same figures from real training."""
    random = torch.Generator().manual_seed(0)
    rows = {"embedding": 4000} | {f"layer.{number}": 500 for number in range(12)}
    masters = {
        name: 0.02 * torch.randn(count, 400, generator=random) for name, count in rows.items()
    }
    tags = [tmp_path / "series" / f"step-{step}" for step in range(3)]
    for tag in tags:
        tag.mkdir(parents=True)
        for master in masters.values():
            master += 1e-7 * torch.randn(master.shape, generator=random)
        save_file(
            {name: one.bfloat16() for name, one in masters.items()}, tag / "model.safetensors"
        )
    figures = list(traffic_figures(server, tmp_path, tags))
    assert len(figures) == 3
    assert all(figure.value > 0 and not figure.missed() for figure in figures), figures
