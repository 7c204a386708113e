// Array helpers, named after their NumPy equivalents.
export const range = (length) => Array.from({ length }, (_, i) => i);
export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const mean = (values) => sum(values) / values.length;
export const dot = (a, b) => a.reduce((total, value, i) => total + value * b[i], 0);
export const argmax = (values) => values.reduce((best, value, i) => (value > values[best] ? i : best), 0);
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
