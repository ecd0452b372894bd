const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = n => Math.round(n).toLocaleString("en");
export const brief = n => compact.format(n).replace("K", "k");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const clock = ms => new Date(ms).toLocaleTimeString("en-GB");
export const shardName = shard => shard.id ? `Shard ${shard.id}` : "Keys on no node that answers";

// atLeast formats a figure of which only a part may be known.
export function atLeast(partial, n, format) {
  if (!partial) return format(n);
  return n > 0 ? `≥ ${format(n)}` : "unknown";
}

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; n >= 1000 && unit < units.length - 1; unit++) n /= 1024;
  return `${threeDigits.format(n)} ${units[unit]}`;
}

export function micros(n) {
  if (n >= 1e6) return `${threeDigits.format(n / 1e6)} s`;
  return n >= 1e3 ? `${threeDigits.format(n / 1e3)} ms` : `${threeDigits.format(n)} µs`;
}

// roundUp gives the least of 1, 2, 5, 10, 20 and so on that is at least n.
export function roundUp(n) {
  const decade = 10 ** Math.floor(Math.log10(n));
  return decade * [1, 2, 5, 10].find(step => step * decade >= n);
}
