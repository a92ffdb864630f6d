// The contract between TensorFlow.js's core and a backend, which mixed releases break.

import {REQUIRED_METHODS, implementsMethod} from './methods.js';

const ADVICE = 'two releases of TensorFlow.js are probably loaded; keep one (see `npm ls ' +
    '@tensorflow/tfjs-core`, and the script tags)';

function requiredMethods(version, name) {
  const [major, minor] = version.split('.').map(Number);
  const reached = ({since}) => major > since[0] || (major === since[0] && minor >= since[1]);
  // What wasm needs, every backend needs.
  return (REQUIRED_METHODS[name] ?? REQUIRED_METHODS.wasm).filter(reached).pop()?.methods ?? [];
}

/**
 * What is wrong with the active backend of the app's own `tf`, as sentences; none if it is sound.
 * It doesn't wait on the device, so it can't hang.
 */
export async function checkContract(tf) {
  await tf.ready();
  const name = tf.getBackend(), version = tf.version_core;
  const missing = requiredMethods(version, name).filter(m => !implementsMethod(tf.backend(), m));
  if (missing.length) {
    return [`the ${name} backend lacks ${missing.join(', ')}, which TensorFlow.js ${version} ` +
        `calls: ${ADVICE}`];
  }
  try {
    // The kernels may be of a later release than both. These two share a buffer by counting.
    tf.tidy(() => void tf.clone(tf.reshape(tf.tensor([1, 2]), [2, 1])));
    return [];
  } catch (error) {
    return [`the ${name} backend cannot reshape a tensor (${error.message}): ${ADVICE}`];
  }
}
