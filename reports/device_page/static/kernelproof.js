// Picks a backend of TensorFlow.js or onnxruntime-web that runs this folder's model rightly on this device.
//
//   const {backend, passedOver} = await selectBackend({tf, prefer: ['webgl', 'wasm', 'cpu']});
//   const {backend} = await selectBackend({ort});  // for `executionProviders: [backend]`

import {checkContract} from './contract.js';
import {DamagedFile, openFolder} from './files.js';
import {tryBackend} from './trial.js';

export {checkContract, DamagedFile};

export class NoWorkingBackend extends Error {
  constructor(passedOver) {
    const reasons = passedOver.map(({backend, reason}) => `${backend}: ${reason}`);
    super(`no backend runs the model here. ${reasons.join('; ')}`);
    Object.assign(this, {name: 'NoWorkingBackend', passedOver});
  }
}

const unavailable = reason => ({status: 'unavailable', reason});
const works = ({status}) => status === 'pass' || status === 'uncovered';

/** Makes it the active backend of the app's `tf`. Resolves to what went wrong, if anything did. */
async function activate(tf, backend) {
  try {
    // After a failure getBackend() still names the failed backend, so only this result tells.
    if (!await tf.setBackend(backend)) return unavailable("the app's tf could not start it");
    const problems = await checkContract(tf);
    return problems.length ? {status: 'fail', kind: 'contract', reason: problems.join('; ')} : null;
  } catch (error) {
    return {status: 'fail', kind: 'error', reason: `in the app's tf: ${error.message}`};
  }
}

async function consider(folder, backend, {tf, ...options}) {
  if (!Object.keys(folder.manifest.backends).includes(backend)) {
    return unavailable('it was not installed when `kernelproof page` wrote this folder');
  }
  if (tf && !tf.findBackendFactory(backend)) return unavailable('the app has not imported it');
  const trial = await tryBackend(folder, backend, options);
  return (tf && works(trial) && await activate(tf, backend)) || trial;
}

function folderUrl(base) {
  if (base === undefined) return import.meta.url;
  const url = new URL(base, globalThis.document?.baseURI ?? location.href);
  if (!url.pathname.endsWith('/')) url.pathname += '/';
  return url;
}

/**
 * Tries each backend in a worker, and resolves to the first that loads, warms up and answers
 * rightly: `{backend, passedOver: [{backend, status, kind, reason}], warnings}`.
 * Rejects with NoWorkingBackend if there is none, and with DamagedFile if the host may be the cause.
 *
 * @param {object} [options]
 * @param {object} [options.tf] The app's own. The choice must pass `checkContract` on it, and
 *     is left as its active backend.
 * @param {object} [options.ort] The app's own onnxruntime-web, whose release is compared.
 * @param {string[]} [options.prefer] Best first. Default: all in the folder, GPUs first.
 * @param {number} [options.deadlineMs] For each step of a trial. Default: `page --timeout`.
 * @param {object} [options.flags] The flags that the app sets, to set in the worker too.
 * @param {string|URL} [options.base] Where the folder is hosted, if this module is bundled.
 */
export async function selectBackend({prefer, base, ort, ...options} = {}) {
  const folder = await openFolder(folderUrl(base)), passedOver = [], warnings = [];
  const {key, title, release: tested} = folder.manifest.runtime;
  if (key === 'tfjs' ? ort : options.tf) throw new TypeError(`this folder's model is for ${title}`);
  const used = options.tf?.version_core ?? ort?.env.versions.web ?? tested;
  if (used !== tested) {
    warnings.push(`the app has ${title} ${used}, but the trials ran on ${tested}; ` +
        'run `kernelproof page` again');
  }
  let hindrance;
  for (const name of [prefer ?? Object.keys(folder.manifest.backends)].flat()) {
    const backend = name.replace(/^(tfjs|ortweb)-/, '');
    const {status, kind = null, reason, undelivered} = await consider(folder, backend, options);
    hindrance = hindrance ?? undelivered;
    if (status === 'uncovered') warnings.push(reason);
    if (works({status})) return {backend, passedOver, warnings};
    passedOver.push({backend, status, kind, reason});
  }
  throw hindrance ?? new NoWorkingBackend(passedOver);
}
