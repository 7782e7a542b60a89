// The calls from Node. The protocol is described in pipes.rs.

import { writeSync } from "node:fs";
import { createInterface } from "node:readline";

import { Sandbox } from "sandfork";

const given = JSON.parse(process.argv[2]);
// What a call makes is closed off the clock.
let made;

async function answer(sandbox, command = ["/bin/true"]) {
  await sandbox.exec(command, { check: true });
  return 1;
}

const create = () =>
  Sandbox.create(given.template, {
    backend: given.backend,
    cpus: given.cpus ?? undefined,
    memoryMb: given.memory ?? undefined,
  });

const sandbox = await create();
await answer(sandbox);
const start = await sandbox.snapshot();

const calls = {
  shell: (script) => answer(sandbox, script),
  create: async () => answer((made = await create())),
  exec: () => answer(sandbox),
  execs: async (length) => (await Promise.all(Array.from({ length }, calls.exec))).length,
  async write(data) {
    await sandbox.files.write(given.file, data);
    return data.length;
  },
  read: async () => (await sandbox.files.read(given.file)).length,
  list: async () => (await sandbox.files.list(given.tree)).length,
  grep: async () => (await sandbox.files.grep(given.pattern, { path: given.tree })).items.length,
  async snapshot() {
    made = await sandbox.snapshot();
    return answer(sandbox);
  },
  async rollback() {
    await sandbox.rollback(start);
    return answer(sandbox);
  },
  fork: async () => answer((made = await sandbox.fork()), given.has_file),
  diff: async () => (await sandbox.diff()).length,
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, value] = JSON.parse(line);
  const argument = name === "write" ? Buffer.alloc(value, "x") : value;
  const before = process.hrtime.bigint();
  const count = await calls[name](argument);
  const elapsed = process.hrtime.bigint() - before;
  await made?.close();
  made = undefined;
  writeSync(1, `[${elapsed}, ${count}]\n`);
}
await sandbox.close();
