// Tensors that stay on the backend between commands, for the contract suite.

import {download, execute, upload} from './kernels.mjs';
import {implementsMethod} from './methods.mjs';

export function memoryCommands(runtime) {
  const held = new Map();  // by handle: the tensor, and how to drop each further reference
  let handles = 0;
  const hold = tensor => {
    held.set(++handles, {tensor, references: []});
    return handles;
  };
  return {
    'memory.upload': ({array}) => {
      const tensor = upload(runtime.tf, array);
      // A GPU backend would keep it on the host until a shader needs it.
      const hostOnly = ['string', 'complex64'].includes(tensor.dtype);
      if (!hostOnly) runtime.tf.backend().uploadToGPU?.(tensor.dataId);
      return hold(tensor);
    },
    'memory.download': ({handle}) => download(held.get(handle).tensor, runtime.gpu),
    'memory.execute': async ({op, inputs, attrs}) => {
      const entries = Object.entries(inputs).map(([name, at]) => [name, held.get(at).tensor]);
      const work = () => ({outputs: execute(runtime, op, Object.fromEntries(entries), attrs)});
      return (await runtime.watch(work)).outputs.map(hold);
    },
    'memory.retain': ({handle}) => {
      const {tensor, references} = held.get(handle), backend = runtime.tf.backend();
      if (implementsMethod(backend, 'refCount')) {
        backend.incRef(tensor.dataId);
        references.push(() => backend.disposeData(tensor.dataId));
      } else {  // before 3.1 the engine kept the count
        const clone = runtime.tf.clone(tensor);
        references.push(() => clone.dispose());
      }
    },
    'memory.release': ({handle}) => {
      const {tensor, references} = held.get(handle);
      if (references.length) return references.pop()();
      held.delete(handle);
      tensor.dispose();
    },
  };
}
