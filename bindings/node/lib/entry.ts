// Entries, from the JSON that the addon sends them as.

import type { Entry } from "./types.js";

type Row = [
  name: string,
  nameBytes: number[] | null,
  kind: Entry["kind"],
  size: number,
  mode: number,
  uid: number,
  gid: number,
  modifiedMs: number,
  target: string | null,
];

function toEntry([name, bytes, kind, size, mode, uid, gid, modifiedMs, target]: Row): Entry {
  let entry: Entry = { name, kind, size, mode, uid, gid, modifiedMs };
  if (bytes !== null) entry = { ...entry, nameBytes: Buffer.from(bytes) };
  return target === null ? entry : { ...entry, target };
}

/** @internal */
export function parseEntry(json: string): Entry {
  return toEntry(JSON.parse(json) as Row);
}

/** @internal */
export function parseEntries(parts: string[]): Entry[] {
  const entries: Entry[] = [];
  for (const json of parts) entries.push(...(JSON.parse(json) as Row[]).map(toEntry));
  return entries;
}
