// In the worker: what device is behind a backend, and whether it has been lost.

/* global tf */

const SOFTWARE_RENDERER = /swiftshader|llvmpipe|lavapipe|basic render/i;

/** `tf.ENV.features`. It holds only the flags that have been asked for, so this asks first. */
function flagDump(backend) {
  const env = tf.env(), prefix = `${backend}_`.toUpperCase();
  for (const name of Object.keys(env.flagRegistry).filter(flag => flag.startsWith(prefix))) {
    try {
      env.get(name);
    } catch {
      // It is asynchronous, or the device can't answer: the dump goes without it.
    }
  }
  return JSON.parse(JSON.stringify(env.features));
}

const DESCRIBERS = {
  webgl({gpgpu: {gl}}) {
    const names = gl.getExtension('WEBGL_debug_renderer_info');
    return {
      device: gl.getParameter(names?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER) ?? 'an unnamed GPU',
      api: gl.getParameter(gl.VERSION),
      max_texture_size: gl.getParameter(gl.MAX_TEXTURE_SIZE),
      max_texture_units: gl.getParameter(gl.MAX_TEXTURE_IMAGE_UNITS),
    };
  },
  webgpu({device: {adapterInfo = {}, limits}}) {
    const {vendor, architecture, description} = adapterInfo;
    return {
      device: [vendor, architecture, description].filter(Boolean).join(' ') || 'an unnamed GPU',
      max_texture_size: limits.maxTextureDimension2D,
      max_buffer_size: limits.maxBufferSize,
      max_storage_buffer_binding_size: limits.maxStorageBufferBindingSize,
    };
  },
};

/** `backend` is null if none started. */
function describeDevice(backend) {
  const processor = `${navigator.platform}, ${navigator.hardwareConcurrency} cores`;
  const {device = processor, ...limits} = DESCRIBERS[backend]?.(tf.backend()) ?? {};
  return {device, software: SOFTWARE_RENDERER.test(device), details: {...limits, flags: flagDump(backend)}};
}

/** Returns a function that says how the device was lost, or null. TensorFlow.js raises no error. */
function watchForLoss(backend) {
  const {gpgpu, device} = tf.backend(), lostContext = 'the WebGL context was lost';
  let loss = null;
  if (backend === 'webgpu') device.lost.then(({message}) => loss = `the WebGPU device was lost (${message})`);
  // The event tells of a context that is restored before anything looks.
  gpgpu?.gl.canvas.addEventListener('webglcontextlost', () => loss = lostContext);
  return () => gpgpu?.gl.isContextLost() ? lostContext : loss;
}
