// Arithmetic on numbers and on [x, y] points.

export const clamp = (value, min, max) => Math.min(max, Math.max(min, value));

export const computeDistance = (a, b) => Math.hypot(b[0] - a[0], b[1] - a[1]);

export const computeMidpoint = (a, b) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];
