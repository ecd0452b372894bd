// The card at the top: how the cluster is, in words.

import { $, el, fill, term } from "./dom.js";
import { brief, bytes, clock, count, plural } from "./format.js";

const signs = { good: "✓", warn: "!", bad: "✕", quiet: "…" };

function say(tone, headline, ...explanation) {
  $("health").dataset.tone = tone;
  fill($("sign"), signs[tone]);
  fill($("headline"), headline);
  fill($("explanation"), ...explanation);
  document.title = `${headline} · shardd`;
}

// sentence finishes one of the node's, and sets what it has in backquotes as code.
function sentence(words) {
  const capital = /^n\d/.test(words) ? words : words[0].toUpperCase() + words.slice(1);
  return `${capital}.`.split("`").map((part, i) => i % 2 ? el("code", part) : part);
}

export function showWaiting(reason) {
  say("quiet", "No cluster yet", ...sentence(reason));
}

export function showSilence(error, heard) {
  const since = heard ? ` What follows is from ${clock(heard.at)}.` : "";
  say("bad", `${heard?.node ?? "This node"} is not answering`, `The node that serves this page ${error.message}.${since} Any other node has the same page.`);
}

function verdict({ healthy, problems, shards, unavailable, can_lose: canLose, nodes }) {
  const down = nodes.filter(node => !node.live).length;
  if (unavailable > 0) {
    const which = unavailable === shards ? "No shard is available" : `${plural(unavailable, "shard")} of ${count(shards)} ${unavailable === 1 ? "is" : "are"} unavailable`;
    return ["bad", which, "Those keys can be neither read nor written."];
  }
  const full = nodes.filter(node => node.full).length;
  if (full > 0) return ["bad", `Out of disk space on ${plural(full, "node")}`, "The shards there refuse new writes. Reads go on."];
  if (healthy) {
    const margin = canLose === 0 ? "No node can be spared." : `Any ${canLose === 1 ? "one node" : `${canLose} nodes`} can fail without an outage.`;
    return [problems ? "warn" : "good", problems ? "Healthy, but needs attention" : "Healthy", `Every shard has a leader and all its replicas. ${margin}`];
  }
  const margin = canLose === 0 ? "Another failure could cause an outage." : `${plural(canLose, "more node")} can fail without an outage.`;
  return ["warn", down > 0 ? `Serving, with ${plural(down, "node")} down` : "Serving, but not yet healthy", `Every key is available. ${margin}`];
}

export function showHealth({ overview, traffic }) {
  const { nodes, problems = [] } = overview;
  say(...verdict(overview));
  fill($("problems"), ...problems.map(problem => el("li", ...sentence(problem))));
  fill($("figures"),
    el("div", ...term("Nodes live", `${nodes.filter(node => node.live).length} of ${nodes.length}`)),
    el("div", ...term("Shards", count(overview.shards))),
    el("div", ...term("Data", bytes(overview.bytes))),
    el("div", ...term("Calls/s", brief(Math.round(traffic.reads.rate.at(-1) + traffic.writes.rate.at(-1))))));
}
