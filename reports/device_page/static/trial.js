// Trying one backend in a worker.

import {STALLED_MS, watchdog} from './files.js';

/**
 * Resolves to `{backend, status, kind, reason, device, details, times, worst, inconclusive}`.
 * The status is pass, fail, uncovered (it ran, but zeros would pass too), unavailable or
 * harness-error. Whatever happens, the worker is ended.
 */
export async function tryBackend(folder, backend, options = {}) {
  const {scripts, binaries} = folder.manifest.backends[backend];
  let files;
  try {
    options.onPhase?.('the download');
    files = await Promise.all([...binaries, ...scripts].map(path => folder.get(path)));
  } catch (error) {
    return {backend, times: {}, status: 'harness-error', reason: error.message};
  }
  return inWorker(folder, backend, binaries.length ? files[0] : null, options);
}

function inWorker({url, manifest, data}, backend, binary, options) {
  const {deadlineMs = manifest.deadlineMs, flags = {}, onPhase = () => {}} = options;
  const trial = {backend, phase: `the loading of ${manifest.runtime.title}`, times: {}};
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
    const {model, runtime, backends} = manifest;
    worker.postMessage({backend, model, runtime: runtime.key, ...backends[backend], data, binary, flags});
  });
}
