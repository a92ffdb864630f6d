// Trying one backend in a worker.

import {DamagedFile, LostConnection, STALLED_MS, watchdog} from './files.js';

/**
 * Resolves to `{backend, status, kind, reason, device, details, times, worst, inconclusive}`.
 * The status is pass, fail, uncovered (it ran, but zeros would pass too), unavailable or
 * harness-error. The last has an error in `undelivered` if the host or the connection is the cause.
 * Whatever happens, the worker is ended.
 */
export async function tryBackend(folder, backend, options = {}) {
  const {scripts, binaries} = folder.manifest.backends[backend];
  try {
    options.onPhase?.('the download');
    const files = await Promise.all([...binaries, ...scripts].map(path => folder.get(path)));
    const trial = await inWorker(folder, backend, files.slice(0, binaries.length), options);
    // A worker fetches its scripts for itself, and the host may have given it others.
    if (trial.status !== 'pass') await Promise.all([...folder.manifest.workerCode, ...scripts].map(folder.recheck));
    return trial;
  } catch (error) {
    const undelivered = error instanceof DamagedFile || error instanceof LostConnection ? error : null;
    return {backend, times: {}, status: 'harness-error', reason: error.message, undelivered};
  }
}

const notAScript = path => new DamagedFile(path, 'did not load as a script', 'Serve it every time, as text/javascript');
const forbidden = directive => new DamagedFile('worker.js',
    `is hindered by ${directive} in the Content-Security-Policy`, 'Serve the folder without that header');

/** Rejects if the host kept the worker from its work. */
function inWorker({url, manifest, data}, backend, wasm, options) {
  const {deadlineMs = manifest.deadlineMs, flags = {}, onPhase = () => {}} = options;
  const trial = {backend, phase: `the loading of ${manifest.runtime.title}`, fetching: 'worker.js', times: {}};
  return new Promise((resolve, reject) => {
    let worker, started = false;
    let dog = watchdog(STALLED_MS, () => abandon(new LostConnection(trial.fetching, 'it stalled')));
    const end = () => {
      dog.stop();
      if (worker) worker.onmessage = worker.onerror = null;
      worker?.terminate();
    };
    const abandon = error => {
      end();
      reject(error);
    };
    const finish = verdict => {
      if (trial.violated && verdict.status !== 'pass') return abandon(forbidden(trial.violated));
      end();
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
      if (event.message) broke('error', event.message);
      else abandon(notAScript('worker.js'));
    };
    worker.onmessage = ({data: {failure, verdict, unloaded, ...facts}}) => {
      Object.assign(trial, facts);
      if (unloaded) return abandon(notAScript(trial.fetching));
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
    worker.postMessage({backend, model, runtime: runtime.key, ...backends[backend], data, wasm, flags});
  });
}
