const caches = [];

/** Wraps `compute` so that it runs only when its arguments differ from the previous call's. */
export function memoizeLast(compute) {
  const cache = { args: null, value: undefined };
  caches.push(cache);
  return (...args) => {
    const isHit =
      cache.args?.length === args.length && args.every((arg, i) => arg === cache.args[i]);
    if (!isHit) {
      cache.value = compute(...args);
      cache.args = args;
    }
    return cache.value;
  };
}

/** Empties the cache of every memoized function, since many of them hold image data. */
export function clearMemoizedValues() {
  for (const cache of caches) Object.assign(cache, { args: null, value: undefined });
}
