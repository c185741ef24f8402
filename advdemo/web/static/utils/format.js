// Formats numbers for display.

export const formatNumber = (value) => value.toLocaleString("en");

export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
