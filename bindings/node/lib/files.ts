import type * as native from "./addon.js";
import * as parse from "./arguments.js";
import { parseEntries, parseEntry } from "./entry.js";
import { run } from "./executor.js";
import { Stream } from "./stream.js";
import type * as types from "./types.js";
import type { Abortable, Bytes, Entry } from "./types.js";

/** A sandbox's files, as its commands see them. Relative paths start at its working directory. */
export class Files {
  readonly #native: native.Files;

  /** @internal */
  constructor(files: native.Files) {
    this.#native = files;
  }

  /** The same files, with the permissions of this user. */
  user(user: types.User): Files {
    return new Files(this.#native.user(parse.nameOrNumber(user, "user")));
  }

  /** Reads a regular file of up to 2 GiB. */
  async read(path: Bytes, options?: Abortable): Promise<Buffer> {
    const { signal } = parse.abortable(options);
    return await run(this.#native.read(parse.bytes(path, "path")), signal);
  }

  /** Writes a regular file, making its parent directories. An existing file keeps its mode. */
  async write(path: Bytes, contents: Bytes, options?: types.WriteOptions): Promise<void> {
    const { mode, signal } = parse.writeOptions(options);
    const data = parse.bytes(contents, "contents");
    await run(this.#native.write(parse.bytes(path, "path"), data, mode), signal);
  }

  /** Reads a regular file of any size, piece by piece. The `signal` aborts the reading too. */
  async open(path: Bytes, options?: Abortable): Promise<Stream<Buffer>> {
    const { signal } = parse.abortable(options);
    return new Stream(await run(this.#native.open(parse.bytes(path, "path")), signal), signal);
  }

  /** Like `write`, but piece by piece. */
  async create(path: Bytes, options?: types.WriteOptions): Promise<FileWriter> {
    const { mode, signal } = parse.writeOptions(options);
    return new FileWriter(await run(this.#native.create(parse.bytes(path, "path"), mode), signal));
  }

  /** Lists a directory, sorted by name. */
  async list(path: Bytes, options?: Abortable): Promise<Entry[]> {
    const { signal } = parse.abortable(options);
    return parseEntries(await run(this.#native.list(parse.bytes(path, "path")), signal));
  }

  /** Describes what a path leads to. */
  async stat(path: Bytes, options?: Abortable): Promise<Entry> {
    const { signal } = parse.abortable(options);
    return parseEntry(await run(this.#native.stat(parse.bytes(path, "path")), signal));
  }

  /** Like `stat`, but describes a link itself. */
  async lstat(path: Bytes, options?: Abortable): Promise<Entry> {
    const { signal } = parse.abortable(options);
    return parseEntry(await run(this.#native.lstat(parse.bytes(path, "path")), signal));
  }

  /** Whether a path leads to anything. Lacking the permission to look is an error. */
  async exists(path: Bytes, options?: Abortable): Promise<boolean> {
    const { signal } = parse.abortable(options);
    return await run(this.#native.exists(parse.bytes(path, "path")), signal);
  }

  /** Makes a directory. */
  async mkdir(path: Bytes, options?: types.MkdirOptions): Promise<void> {
    const { parents = false, mode, signal } = parse.mkdirOptions(options);
    await run(this.#native.mkdir(parse.bytes(path, "path"), parents, mode), signal);
  }

  /** Removes a file, a link or an empty directory, or with `recursive` a whole tree. */
  async remove(path: Bytes, options?: types.RecursiveOptions): Promise<void> {
    const { recursive = false, signal } = parse.recursiveOptions(options);
    await run(this.#native.remove(parse.bytes(path, "path"), recursive), signal);
  }

  /** Moves a file or a directory, as `fs.rename` does. */
  async rename(source: Bytes, target: Bytes, options?: Abortable): Promise<void> {
    const { signal } = parse.abortable(options);
    const task = this.#native.rename(parse.bytes(source, "source"), parse.bytes(target, "target"));
    await run(task, signal);
  }

  /** Makes `path` a symbolic link to `target`. */
  async symlink(target: Bytes, path: Bytes, options?: Abortable): Promise<void> {
    const { signal } = parse.abortable(options);
    const task = this.#native.symlink(parse.bytes(target, "target"), parse.bytes(path, "path"));
    await run(task, signal);
  }

  /** Where a symbolic link leads. */
  async readLink(path: Bytes, options?: Abortable): Promise<string> {
    const { signal } = parse.abortable(options);
    return await run(this.#native.readLink(parse.bytes(path, "path")), signal);
  }

  /** Sets the permission bits. */
  async chmod(path: Bytes, mode: number, options?: Abortable): Promise<void> {
    const { signal } = parse.abortable(options);
    await run(this.#native.chmod(parse.bytes(path, "path"), parse.count(mode, "mode")), signal);
  }

  /** The `user.*` extended attributes. */
  async xattrs(path: Bytes, options?: Abortable): Promise<Map<string, Buffer>> {
    const { signal } = parse.abortable(options);
    return new Map(await run(this.#native.xattrs(parse.bytes(path, "path")), signal));
  }

  /** Sets a `user.*` extended attribute. `null` removes it. */
  async setXattr(
    path: Bytes,
    name: string,
    value: Bytes | null,
    options?: Abortable,
  ): Promise<void> {
    const { signal } = parse.abortable(options);
    const data = value === null ? null : parse.bytes(value, "value");
    const task = this.#native.setXattr(parse.bytes(path, "path"), parse.string(name, "name"), data);
    await run(task, signal);
  }

  /** Copies a file or a directory of the host's to `path`, merging with what is there. */
  async upload(source: Bytes, path: Bytes, options?: Abortable): Promise<void> {
    const { signal } = parse.abortable(options);
    const task = this.#native.upload(parse.bytes(source, "source"), parse.bytes(path, "path"));
    await run(task, signal);
  }

  /** Copies a file or a directory to `target` on the host, touching nothing outside that. */
  async download(path: Bytes, target: Bytes, options?: Abortable): Promise<void> {
    const { signal } = parse.abortable(options);
    const task = this.#native.download(parse.bytes(path, "path"), parse.bytes(target, "target"));
    await run(task, signal);
  }

  /** Reports every change from now on, until it is closed or aborted, or the path is gone. */
  async watch(path: Bytes, options?: types.RecursiveOptions): Promise<Stream<types.FileEvent>> {
    const { recursive = false, signal } = parse.recursiveOptions(options);
    const task = this.#native.watch(parse.bytes(path, "path"), recursive);
    return new Stream(await run(task, signal), signal);
  }

  /** Finds the paths that match a glob, such as `*.{c,h}`. Only `**` crosses directories. */
  async glob(pattern: string, options?: types.GlobOptions): Promise<types.Found<string>> {
    const request = parse.globOptions(options);
    return await run(this.#native.glob(parse.string(pattern, "pattern"), request), request.signal);
  }

  /** Finds the lines that match a regular expression, in ripgrep's syntax. */
  async grep(pattern: string, options?: types.GrepOptions): Promise<types.Found<types.Match>> {
    const request = parse.grepOptions(options);
    return await run(this.#native.grep(parse.string(pattern, "pattern"), request), request.signal);
  }
}

/** A file that is being written, from `Files.create`. */
export class FileWriter implements AsyncDisposable {
  readonly #native: native.FileWriter;

  /** @internal */
  constructor(writer: native.FileWriter) {
    this.#native = writer;
  }

  /** Appends to the file. */
  async write(data: Bytes, options?: Abortable): Promise<void> {
    const { signal } = parse.abortable(options);
    await run(this.#native.write(parse.bytes(data, "data")), signal);
  }

  /** Closes the file, once all that was written is in it. `await using` does that too. */
  async finish(options?: Abortable): Promise<void> {
    const { signal } = parse.abortable(options);
    await run(this.#native.finish(), signal);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.finish();
  }
}
