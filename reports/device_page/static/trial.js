// Downloading a folder that `kernelproof page` wrote, and trying one backend in a worker.

/** Calls `expire` after `ms` without a `reset`. Time for which the device slept doesn't count. */
function watchdog(ms, expire) {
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
const STALLED_MS = 120_000;

async function download(url, options, onBytes = () => {}) {
  const controller = new AbortController(), chunks = [];
  const dog = watchdog(STALLED_MS, () => controller.abort());
  try {
    const response = await fetch(url, {...options, signal: controller.signal});
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const reader = response.body.getReader();
    for (let piece; !(piece = await reader.read()).done; dog.reset()) {
      chunks.push(piece.value);
      onBytes(piece.value.length);
    }
    return new Blob(chunks);
  } catch (error) {
    throw new Error(`could not download ${url} (${error.message})`);
  } finally {
    dog.stop();
  }
}

/** The manifest and the model's data, fetched once for all backends. `onProgress` gets 0 to 1. */
export async function openFolder(base, onProgress = () => {}) {
  const url = new URL('kernelproof.json', base);
  const damaged = file => new Error(`${file} is not the file that kernelproof wrote; upload it again`);
  const text = await (await download(url, {cache: 'no-cache'})).text();
  let manifest;
  try {
    manifest = JSON.parse(text);
  } catch {
    throw damaged(url);  // many hosts answer with a page of their own for a file that they lack
  }
  const total = Object.values(manifest.data).flat().reduce((sum, part) => sum + part.bytes, 0);
  const data = {};
  let received = 0;
  for (const [key, parts] of Object.entries(manifest.data)) {
    const blobs = [];
    for (const {path, bytes} of parts) {
      const file = new URL(path, url);
      const blob = await download(file, {}, count => onProgress((received += count) / total));
      if (blob.size !== bytes) throw damaged(file);
      blobs.push(blob);
    }
    data[key] = new Blob(blobs);
  }
  return {url, manifest, data};
}

/**
 * Resolves to `{backend, status, kind, reason, device, details, times, worst, inconclusive}`.
 * The status is pass, fail, uncovered (it ran, but zeros would pass too), unavailable or
 * harness-error. Whatever happens, the worker is ended.
 */
export function tryBackend({url, manifest, data}, backend, options = {}) {
  const {deadlineMs = manifest.deadlineMs, flags = {}, onPhase = () => {}} = options;
  const trial = {backend, phase: 'the download of TensorFlow.js', times: {}};
  return new Promise(resolve => {
    let worker, started = false;
    let dog = watchdog(STALLED_MS, () => broke('timeout', 'the connection stalled'));
    const finish = verdict => {
      dog.stop();
      if (worker) worker.onmessage = worker.onerror = null;
      worker?.terminate();
      resolve({...trial, ...verdict});
    };
    const broke = (kind, cause) => finish(
        {status: started ? 'fail' : 'harness-error', kind, reason: `during ${trial.phase}: ${cause}`});
    try {
      worker = new Worker(new URL('worker.js', url));
    } catch (error) {
      return broke('error', `no worker could start (${error.message})`);
    }
    worker.onerror = event => {
      event.preventDefault();  // or the app's own error handler would hear of it
      broke('error', event.message ?? 'worker.js could not be loaded');
    };
    worker.onmessage = ({data: {failure, verdict, ...facts}}) => {
      Object.assign(trial, facts);
      if (failure) return broke(failure.kind, failure.cause);
      if (verdict) return finish(verdict);
      if (facts.phase) {
        started = true;
        dog.stop();
        dog = watchdog(deadlineMs, () => broke('timeout', `no answer in ${deadlineMs / 1000} s`));
        onPhase(facts.phase);
      }
    };
    worker.postMessage({backend, model: manifest.model, ...manifest.backends[backend], data, flags});
  });
}
