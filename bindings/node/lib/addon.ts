// The native addon, whose source is in ../src, and how it is loaded.

import { join } from "node:path";

import type { Failure } from "./error.js";
import { nativeDirectory } from "./platform.js";
import type * as types from "./types.js";
import type { Bytes } from "./types.js";

export interface Bell {
  keepAlive(alive: boolean): void;
}

export interface Task<T> {
  poll(
    bell: Bell,
    id: number,
  ): { value: T } | { failure: Failure } | { event: types.Progress | null } | null;
  cancel(): void;
}

export interface Output extends types.Ending {
  truncated: boolean;
  stdout: Buffer;
  stderr: Buffer;
}

export interface Pipes {
  read(): Task<types.Chunk | null>;
  write(data: Bytes): Task<boolean>;
  end(): Task<boolean>;
}

export interface Source<T> {
  next(): Task<T | null>;
  close(): void;
}

export interface Process {
  pid(): number;
  stdout(): Source<Buffer>;
  stderr(): Source<Buffer>;
  output(): Source<types.Chunk>;
  write(data: Bytes): Task<undefined>;
  closeStdin(): Task<undefined>;
  signal(signal: number, group: boolean): Task<undefined>;
  kill(): Task<undefined>;
  resize(size: types.TerminalSize): Task<undefined>;
  wait(): Task<Output>;
  tryWait(): Task<Output | null>;
}

export interface Run {
  next(): Task<{ stdout?: string; stderr?: string; result?: types.CodeValue } | null>;
  wait(): Task<types.Execution>;
  interrupt(): void;
}

export interface Contexts {
  run(code: string, options: object): Task<Run>;
  create(language: string, cwd?: Bytes, user?: string): Task<types.CodeContext>;
  list(): Task<types.CodeContext[]>;
  interrupt(id: string): Task<undefined>;
  restart(id: string): Task<undefined>;
  remove(id: string): Task<undefined>;
}

export interface FileWriter {
  write(data: Bytes): Task<undefined>;
  finish(): Task<undefined>;
}

export interface Files {
  user(user: string): Files;
  read(path: Bytes): Task<Buffer>;
  write(path: Bytes, contents: Bytes, mode?: number): Task<undefined>;
  open(path: Bytes): Task<Source<Buffer>>;
  create(path: Bytes, mode?: number): Task<FileWriter>;
  list(path: Bytes): Task<string[]>;
  stat(path: Bytes): Task<string>;
  lstat(path: Bytes): Task<string>;
  exists(path: Bytes): Task<boolean>;
  mkdir(path: Bytes, parents: boolean, mode?: number): Task<undefined>;
  remove(path: Bytes, recursive: boolean): Task<undefined>;
  rename(source: Bytes, target: Bytes): Task<undefined>;
  symlink(target: Bytes, path: Bytes): Task<undefined>;
  readLink(path: Bytes): Task<string>;
  chmod(path: Bytes, mode: number): Task<undefined>;
  xattrs(path: Bytes): Task<[string, Buffer][]>;
  setXattr(path: Bytes, name: string, value: Bytes | null): Task<undefined>;
  upload(source: Bytes, path: Bytes): Task<undefined>;
  download(path: Bytes, target: Bytes): Task<undefined>;
  watch(path: Bytes, recursive: boolean): Task<Source<types.FileEvent>>;
  glob(pattern: string, options: object): Task<types.Found<string>>;
  grep(pattern: string, options: object): Task<types.Found<types.Match>>;
}

type Words = string | string[];

export interface Recipe {
  run(command: Words): Recipe;
  copy(source: string, destination: string, options: object): Recipe;
  write(path: string, contents: Bytes): Recipe;
  env(name: string, value: string): Recipe;
  workdir(path: string): Recipe;
  user(user: string): Recipe;
  shell(argv: string[]): Recipe;
  cmd(command: Words): Recipe;
  entrypoint(command: Words): Recipe;
  label(name: string, value: string): Recipe;
  expose(port: string): Recipe;
  start(command: Words): Recipe;
  ready(check: Words, timeoutMs?: number): Recipe;
  context(directory: Bytes): Recipe;
  buildArg(name: string, value: string): Recipe;
  target(stage: string): Recipe;
  plan(): Task<string[]>;
  build(options: object, settings: object, listening: boolean): Task<string>;
}

export interface Network {
  allow(entry: string): Task<undefined>;
  deny(entry: string): Task<undefined>;
  remove(entry: string): Task<boolean>;
  restrict(block: string[], except: string[]): Task<undefined>;
  rules(): Task<types.Rules>;
  events(): Task<types.NetworkEvent[]>;
  counters(): Task<types.Counters>;
  wasMissed(): Task<boolean>;
  watch(): Task<Source<types.NetworkEvent>>;
  expose(port: number, hostPort?: number): Task<number>;
  connect(port: number): Task<number>;
  unexpose(port: number): Task<boolean>;
  exposed(): Task<[number, number][]>;
}

export interface Question {
  request(): types.Request;
  answer(allow: boolean): void;
}

export interface Snapshot {
  facts(): object;
  size(): Task<number>;
  diff(options: object, since?: Snapshot): Task<types.Change[]>;
  patch(options: object, since?: Snapshot): Task<Buffer>;
  save(name: string, filesOnly: boolean): Task<types.SnapshotInfo>;
  close(): void;
}

interface Saved {
  list(): Task<types.SnapshotInfo[]>;
  remove(name: string): Task<types.Freed>;
  gc(): Task<types.Freed>;
  open(
    name: string,
    backend: string,
    mounts: object[],
    filesOnly: boolean,
    acceptWatchdog: boolean,
    savedLimits: boolean,
  ): Task<Snapshot>;
  export(name: string, path: Bytes, filesOnly: boolean): Task<undefined>;
  import(path: Bytes, name: string | null, listening: boolean): Task<types.SnapshotInfo>;
  pull(reference: string, name: string | null, listening: boolean): Task<types.SnapshotInfo>;
  push(name: string, reference: string, filesOnly: boolean, listening: boolean): Task<string>;
}

export interface Sandbox {
  id(): string;
  state(): types.State;
  createdMs(): number;
  expiresMs(): number | null;
  network(): Network;
  contexts(): Contexts;
  backend(): "microvm" | "namespace";
  backendReason(): string;
  separatesUsers(): boolean;
  limits(): types.AppliedLimits;
  omitted(): types.Omission[];
  files(): Files;
  exec(command: object): Task<Output>;
  stream(command: object): [Task<Output>, Pipes];
  spawn(command: object): Task<Process>;
  processes(): Task<types.ProcessInfo[]>;
  attach(pid: number): Task<Process>;
  snapshot(label?: string): Task<Snapshot>;
  rollback(snapshot: Snapshot): Task<undefined>;
  fork(): Task<Sandbox>;
  forkMany(count: number): Task<Sandbox[]>;
  diff(options: object, since?: Snapshot): Task<types.Change[]>;
  patch(options: object, since?: Snapshot): Task<Buffer>;
  apply(options: object): Task<types.SyncReport>;
  pull(options: object): Task<types.SyncReport>;
  keepUnapplied(): Task<string | null>;
  pause(): Task<undefined>;
  resume(): Task<undefined>;
  setLifetime(ms: number | null): Task<undefined>;
  metrics(): Task<types.Metrics>;
  close(): Task<undefined>;
}

interface Addon {
  Bell: new (listener: (id: number) => void) => Bell;
  Sandbox: {
    create(
      from: Snapshot | null,
      template: Bytes,
      settings: object,
      listening: boolean,
      asking: boolean,
    ): [Task<Sandbox>, Source<Question> | null];
  };
  Saved: Saved;
  Recipe: {
    fromDockerfile(path: Bytes): Recipe;
    fromDockerfileText(text: string): Recipe;
    fromTemplate(name: string): Recipe;
  };
  command(words: string[]): number;
  setPrefix(prefix: string): void;
  sandboxes(): Task<types.SandboxInfo[]>;
  doctor(): Task<types.Check[]>;
  importTemplate(source: Bytes, name: string | null, listening: boolean): Task<types.TemplateInfo>;
  pushTemplate(template: Bytes, reference: string, listening: boolean): Task<string>;
  listTemplates(): Task<types.TemplateInfo[]>;
  removeTemplate(name: string): Task<types.Freed>;
  gc(): Task<types.Freed>;
  diskUsage(): Task<number>;
}

let loaded: Addon | undefined;

/** Loads it on first use, so that merely importing the package works on any system. */
export function addon(): Addon {
  if (loaded === undefined) {
    const directory = nativeDirectory();
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- an addon cannot be imported
    loaded = require(join(directory, "sandfork.node")) as Addon;
    loaded.setPrefix(directory);
  }
  return loaded;
}
