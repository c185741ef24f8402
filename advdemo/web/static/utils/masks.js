// Operations on masks, which hold one byte per pixel in row-major order.

/** Returns the mask of a class or, given `seedPoint`, of its 8-connected component there. */
export function computeClassMask({ labels, width, height }, classIndex, seedPoint) {
  if (!seedPoint) return labels.map((label) => label === classIndex);
  const mask = new Uint8Array(labels.length);
  const stack = [seedPoint];
  while (stack.length) {
    const [x, y] = stack.pop();
    const i = y * width + x;
    const isInside = x >= 0 && y >= 0 && x < width && y < height;
    if (!isInside || mask[i] || labels[i] !== classIndex) continue;
    mask[i] = 1;
    for (const dx of [-1, 0, 1]) {
      for (const dy of [-1, 0, 1]) stack.push([x + dx, y + dy]);
    }
  }
  return mask;
}

/** Calls `callback(x, y)`, possibly repeatedly, for each pixel within `radius` outside the mask. */
export function forEachOutlinePixel(mask, { width, height }, radius, callback) {
  for (let i = 0; i < mask.length; i++) {
    if (!mask[i]) continue;
    const x = i % width;
    const y = Math.floor(i / width);
    const isInterior =
      x > 0 && x < width - 1 && mask[i - 1] && mask[i + 1] && mask[i - width] && mask[i + width];
    if (isInterior) continue;
    for (let row = Math.max(0, y - radius); row <= Math.min(height - 1, y + radius); row++) {
      for (let col = Math.max(0, x - radius); col <= Math.min(width - 1, x + radius); col++) {
        if (!mask[row * width + col]) callback(col, row);
      }
    }
  }
}
