// Downloading a folder that `kernelproof page` wrote. No file is used before its digest is checked.

import {sha256} from './sha256.js';

/** The host lacks a file, or has another in its place. That says nothing of the visitor's device. */
export class DamagedFile extends Error {
  constructor(path, how = 'is not the file that kernelproof wrote',
      fix = 'Upload it again, with nothing minified and no line endings changed') {
    super(`For whoever hosts this page: ${path} ${how}. ${fix}.`);
    Object.assign(this, {name: 'DamagedFile', path});
  }
}

/** A file that didn't arrive, which says nothing of the device either. */
export class LostConnection extends Error {
  constructor(path, cause) {
    super(`Check your connection and reload the page: ${path} could not be downloaded (${cause}).`);
  }
}

/** Calls `expire` after `ms` without a `reset`. Time for which the device slept doesn't count. */
export function watchdog(ms, expire) {
  let waited = 0, last = performance.now();
  const timer = setInterval(() => {
    const now = performance.now();
    waited += Math.min(now - last, 1500);
    last = now;
    if (waited >= ms) expire();
  }, 50);
  return {reset: () => waited = 0, stop: () => clearInterval(timer)};
}

// A slow connection is no fault of a backend, so downloads have a limit of their own.
export const STALLED_MS = 120_000;
const MANIFEST = 'kernelproof.json';

async function download(base, path, cache, onBytes = () => {}) {
  const controller = new AbortController(), chunks = [];
  const dog = watchdog(STALLED_MS, () => controller.abort());
  try {
    const response = await fetch(new URL(path, base), {cache, signal: controller.signal});
    if (!response.ok) throw new DamagedFile(path, `is missing (HTTP ${response.status})`);
    const reader = response.body.getReader();
    for (let piece; !(piece = await reader.read()).done; dog.reset()) {
      chunks.push(piece.value);
      onBytes(piece.value.length);
    }
    return new Blob(chunks);
  } catch (error) {
    if (error instanceof DamagedFile) throw error;
    throw new LostConnection(path, error.message);
  } finally {
    dog.stop();
  }
}

/** The manifest's first key is the digest of its text without that value. */
async function readManifest(base) {
  const text = await (await download(base, MANIFEST, 'reload')).text();
  const [, digest] = text.match(/^{\s*"digest": "(\w{64})"/) ?? [];
  if (!digest || await sha256(new Blob([text.replace(digest, '')])) !== digest) throw new DamagedFile(MANIFEST);
  return JSON.parse(text);
}

/** Resolves to `{url, manifest, get, recheck, data}`. `onProgress` gets 0 to 1 as the model's data arrives. */
export async function openFolder(base, onProgress = () => {}) {
  const url = new URL(MANIFEST, base), manifest = await readManifest(url), blobs = new Map();
  // A worker will take it from the cache, where a damaged copy may outlast the host's.
  const fetchVerified = async (path, onBytes, caches = ['no-cache', 'reload']) => {
    const {bytes, digest} = manifest.files[path];
    for (const cache of caches) {
      const blob = await download(url, path, cache, onBytes);
      if (blob.size === bytes && await sha256(blob) === digest) return blob;
    }
    throw new DamagedFile(path);
  };
  const get = async (path, onBytes) => blobs.get(path) ?? blobs.set(path, await fetchVerified(path, onBytes)).get(path);
  /** Rejects unless the copy that a worker was last given is whole too. */
  const recheck = path => fetchVerified(path, undefined, ['force-cache']);
  await Promise.all(manifest.workerCode.map(path => get(path)));

  const total = Object.values(manifest.data).flat().reduce((sum, path) => sum + manifest.files[path].bytes, 0);
  const data = {};
  let received = 0;
  for (const [key, paths] of Object.entries(manifest.data)) {
    const parts = [];
    for (const path of paths) parts.push(await get(path, count => onProgress((received += count) / total)));
    data[key] = new Blob(parts);
  }
  return {url, manifest, get, recheck, data};
}
