// Files, snapshots, forks and closing.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import { Sandbox, type Snapshot } from "sandfork";

import { backend, create, started } from "./support.mjs";

const textOf = async (sandbox: Sandbox, path: string) => String(await sandbox.files.read(path));

test("files hold exact bytes, whatever becomes of the caller's array", async () => {
  await using sandbox = await create();
  for (const size of [0, 20_000, 5 << 20]) {
    const contents = randomBytes(size);
    const expected = Buffer.from(contents);
    const written = sandbox.files.write("new/parents/file", contents);
    contents.fill(0);
    await written;
    assert(expected.equals(await sandbox.files.read("/workspace/new/parents/file")));
  }
});

test("a listing has kinds, sizes, modes, and a way back to a name that is not UTF-8", async () => {
  await using sandbox = await create();
  await sandbox.exec("printf abc > a; chmod 640 a; mkdir b; ln -s a c; mkfifo d", { check: true });
  const oddName = Buffer.from([0x65, 0xff]);
  await sandbox.files.write(oddName, "odd");

  const [file, ...rest] = await sandbox.files.list(".");
  assert.deepEqual([file.name, file.kind, file.size, file.mode], ["a", "file", 3, 0o640]);
  const described = rest.map(({ name, kind }) => `${name} ${kind}`);
  assert.deepEqual(described, ["b directory", "c symlink", "d other", "e\ufffd file"]);
  assert.deepEqual(rest[3].nameBytes, oddName);
  assert.equal(String(await sandbox.files.read(oddName)), "odd");
});

test("a long listing is whole and in order", async () => {
  await using sandbox = await create();
  await sandbox.exec("touch $(seq 2001)", { check: true });
  const names = (await sandbox.files.list(".")).map(({ name }) => name);
  assert.deepEqual(names, Array.from({ length: 2001 }, (_, index) => String(index + 1)).sort());
});

test("a file error has its errno and its path", async () => {
  await using sandbox = await create();
  const missing = { name: "SandforkError", code: "ENOENT", path: "/workspace/missing" };
  await assert.rejects(sandbox.files.read("missing"), missing);
  await assert.rejects(sandbox.files.write("/tmp", ""), { code: "EISDIR" });
  await assert.rejects(sandbox.files.list("/bin/busybox"), { code: "ENOTDIR" });
});

test("a rollback restores files and cuts calls short", async () => {
  await using sandbox = await create();
  await sandbox.files.write("notes", "keep me");
  using snapshot = await sandbox.snapshot();
  assert.equal(snapshot.holdsMemory, backend === "microvm");

  const cutShort = assert.rejects(sandbox.exec("rm notes; sleep 300"), { code: "ROLLED_BACK" });
  await started(sandbox, "sleep");
  await sandbox.rollback(snapshot);
  await cutShort;
  assert.equal(await textOf(sandbox, "notes"), "keep me");
});

test("a snapshot outlives its sandbox, until it is disposed of", async () => {
  await using sandbox = await create();
  let escaped: Snapshot;
  {
    const first = await create();
    await first.files.write("notes", "from the first");
    using snapshot = await first.snapshot();
    await first.close();
    await sandbox.rollback((escaped = snapshot));
  }
  escaped.close();
  await assert.rejects(sandbox.rollback(escaped), { message: /snapshot: it has been closed/ });
  assert.equal(await textOf(sandbox, "notes"), "from the first");
});

test("forks start alike and then go their own ways", async () => {
  await using parent = await create();
  await parent.files.write("log", "parent");
  const forks = [await parent.fork(), ...(await parent.forkMany(2))];
  for (const [index, fork] of forks.entries()) await fork.exec(`printf ${index} >> log`);
  const logs = await Promise.all([parent, ...forks].map((sandbox) => textOf(sandbox, "log")));
  assert.deepEqual(logs, ["parent", "parent0", "parent1", "parent2"]);
  await Promise.all(forks.map((fork) => fork.close()));
  assert.deepEqual(await parent.forkMany(0), []);
});

test("`await using` closes, and then calls in flight and later ones fail", async () => {
  const closed = { name: "SandforkError", code: "CLOSED" };
  let escaped, inFlight;
  {
    await using sandbox = await create();
    escaped = sandbox;
    inFlight = assert.rejects(sandbox.exec("sleep 300"), closed);
  }
  await inFlight;
  await assert.rejects(escaped.exec("true"), closed);
  await assert.rejects(escaped.files.read("a"), closed);
  await assert.rejects(escaped.fork(), closed);
  await escaped.close();
});
