// Telling a backend's own methods from those that it lacks.

/** False for a method that is absent, or only the base class's stub, which throws. */
export function implementsMethod(backend, name) {
  let base = backend;
  while (Object.getPrototypeOf(base) !== Object.prototype) base = Object.getPrototypeOf(base);
  return typeof backend[name] === 'function' && (base === backend || backend[name] !== base[name]);
}
