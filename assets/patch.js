// Decoding the deltas of `compute_patch` in dashboard/sweep.py. It needs no DOM, so Node tests it.

/**
 * Return `base` with `patch` applied. `[value]` replaces it, and an object holds patches by key or
 * index. `base` is not modified, and the result shares its unchanged parts.
 */
export function applyPatch(base, patch) {
  if (Array.isArray(patch)) return patch[0];
  const result = Array.isArray(base) ? [...base] : { ...base };
  for (const [key, childPatch] of Object.entries(patch)) {
    result[key] = applyPatch(base[key], childPatch);
  }
  return result;
}
