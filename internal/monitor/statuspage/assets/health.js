// The card at the top: how the cluster is, in words.

import { missingAt } from "./charts.js";
import { $, el, fill, term } from "./dom.js";
import { atLeast, brief, bytes, clock, count, plural } from "./format.js";

const signs = { good: "✓", warn: "!", bad: "✕", quiet: "…" };

function say(tone, headline, ...explanation) {
  $("health").dataset.tone = tone;
  fill($("sign"), signs[tone]);
  fill($("headline"), headline);
  fill($("explanation"), ...explanation);
  document.title = `${headline} · shardd`;
}

// sentence finishes one of the node's.
const sentence = words => `${/^n\d/.test(words) ? words : words[0].toUpperCase() + words.slice(1)}.`;

// showWaiting sets what the reason has in backquotes as code. A problem may quote keys, so it gets no such markup.
export function showWaiting(reason) {
  say("quiet", "No cluster yet", ...sentence(reason).split("`").map((part, i) => i % 2 ? el("code", part) : part));
}

export function showSilence(error, heard) {
  const since = heard ? ` What follows is from ${clock(heard.at)}.` : "";
  say("bad", `${heard?.node ?? "This node"} is not answering`, `The node that serves this page ${error.message}.${since} Any other node has the same page.`);
}

// outage says what the page's node knows of keys that are out of its reach, if there are any.
function outage({ shards, unavailable, unknown_ranges: ranges, cut_off: cutOff }, self) {
  const none = unavailable === shards;
  if (cutOff) {
    const partly = ranges > 0 ? `An unknown number of shards are unavailable through ${self}` : `${self} is out of touch with at least half of the nodes`;
    return ["bad", none ? `No shard is available through ${self}` : partly,
      `${self} may be cut off from a cluster that is still serving. Open this page on another node to find out.`];
  }
  if (unavailable === 0) {
    return ranges > 0 && ["warn", "The state of some keys is unknown", "Their nodes are alive, but could not be asked."];
  }
  if (none) return ["bad", "No shard is available", "No key can be read or written."];
  if (ranges > 0) {
    return ["bad", "An unknown number of shards are unavailable",
      `The keys in ${plural(ranges, "range")} are on no live node, and can be neither read nor written. Shards that still serve: ${count(shards - unavailable)}.`];
  }
  return ["bad", `${plural(unavailable, "shard")} of ${count(shards)} ${unavailable === 1 ? "is" : "are"} unavailable`, "Those keys can be neither read nor written."];
}

function verdict({ healthy, problems, can_lose: canLose, nodes }) {
  const down = nodes.filter(node => !node.live).length;
  const full = nodes.filter(node => node.full).length;
  if (full > 0) return ["bad", `Out of disk space on ${plural(full, "node")}`, "The shards there refuse new writes. Reads go on."];
  if (healthy) {
    const margin = canLose === 0 ? "No node can be spared." : `Any ${canLose === 1 ? "one node" : `${canLose} nodes`} can fail without an outage.`;
    return [problems ? "warn" : "good", problems ? "Healthy, but needs attention" : "Healthy", `Every shard has a leader and all its replicas. ${margin}`];
  }
  const margin = canLose === 0 ? "Another failure could cause an outage." : `${plural(canLose, "more node")} can fail without an outage.`;
  return ["warn", down > 0 ? `Serving, with ${plural(down, "node")} down` : "Serving, but not yet healthy", `Every key is available. ${margin}`];
}

export function showHealth({ overview, traffic, node: self }) {
  const { nodes, problems = [] } = overview, partial = overview.unknown_ranges > 0 || overview.cut_off;
  const calls = Math.round(traffic.reads.rate.at(-1) + traffic.writes.rate.at(-1));
  say(...(outage(overview, self) || verdict(overview)));
  fill($("problems"), ...problems.map(problem => el("li", sentence(problem))));
  fill($("figures"),
    el("div", ...term(overview.cut_off ? "Nodes in touch" : "Nodes live", `${nodes.filter(node => node.live).length} of ${nodes.length}`)),
    el("div", ...term("Shards", partial ? "unknown" : count(overview.shards))),
    el("div", ...term("Data", partial ? "unknown" : bytes(overview.bytes))),
    el("div", ...term("Calls/s", atLeast(missingAt(traffic, -1).length > 0, calls, brief))));
}
