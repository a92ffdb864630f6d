// Trials as a results.json, for `kernelproof merge` and `--profile`.

const NOT_THE_DEVICE = 'not tested, through no fault of the device.';

const nameOf = ({runtime}, backend) => `${runtime.key}-${backend}`;

function backendInfo(manifest, trial) {
  const {versions, standard, argument} = manifest.backends[trial.backend];
  const {status, reason, device = '', software = false, details} = trial;
  const available = status !== 'unavailable';
  return {
    available,
    device,
    software,
    reason: available ? '' : reason,
    versions: {...versions, browser: navigator.userAgent},
    numeric_model: trial.numericModel ?? standard.numericModel,
    argument,
    details: {max_texture_size: null, flags: {}, ...details},
  };
}

function row(manifest, {backend, status, kind, reason = '', times, worst, inconclusive}) {
  const failed = status === 'fail';
  const details = {
    times_ms: times,
    digest: manifest.model.digest,
    inputs: Object.fromEntries(manifest.model.inputs.map(({name, shape}) => [name, shape])),
  };
  if (inconclusive) details.end_to_end = {tolerance: manifest.tolerance, worst, inconclusive};
  return {
    suite: 'warmup',
    backend: nameOf(manifest, backend),
    subject: manifest.subject,
    status,
    cases: ['first_run', 'steady'].filter(run => run in times).length,
    findings: failed ? [{kind, op: null, node: null, message: reason, case: null}] : [],
    notes: [],
    message: failed ? '' : reason,
    details,
  };
}

/** What the host didn't deliver was asked for and couldn't start. */
function asRecorded(trial) {
  return trial.undelivered ? {...trial, status: 'unavailable', reason: `${NOT_THE_DEVICE} ${trial.reason}`} : trial;
}

export function toResults(manifest, tried) {
  const trials = tried.map(asRecorded);
  return {
    format: manifest.format,
    seed: manifest.seed,
    complete: trials.length === Object.keys(manifest.backends).length,
    versions: manifest.versions,
    backends: Object.fromEntries(trials.map(t => [nameOf(manifest, t.backend), backendInfo(manifest, t)])),
    // As in a run with no --backend, one that the device doesn't have is no failure.
    results: trials.filter(t => t.status !== 'unavailable' || t.undelivered).map(t => row(manifest, t)),
  };
}
