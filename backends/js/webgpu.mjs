// Catching the errors that WebGPU doesn't throw. It drops such work, and the outputs keep what they held.

const SCOPES = ['validation', 'out-of-memory', 'internal'];

/** Starts to watch a device, and returns a function that stops and gives the error, if any. */
export function watchErrors(device) {
  for (const scope of SCOPES) device.pushErrorScope(scope);
  return async () => {
    const errors = await Promise.all(SCOPES.map(() => device.popErrorScope().catch(() => null)));
    return errors.find(Boolean) ?? null;  // a failed allocation also makes later calls invalid
  };
}
