// The nodes by zone, the busiest shards and the moves.

import { $, bar, el, fill, keyText, term, withData, withVariable } from "./dom.js";
import { atLeast, brief, bytes, count, plural, shardName } from "./format.js";

export function showNodes({ nodes, cut_off: cutOff }, rates) {
  const zones = [...Map.groupBy(nodes, node => node.zone)].sort(([a], [b]) => a.localeCompare(b));
  const named = zones.filter(([zone]) => zone).length;
  const mixed = new Set(nodes.filter(node => node.answered).map(node => node.version)).size > 1;
  fill($("zone-count"), named ? `in ${plural(named, "zone")}` : "with no zones set");
  fill($("zones"), ...zones.map(([zone, members]) => withVariable(el("section.zone",
    named ? el("h3", el("bdi", zone || "No zone")) : "",
    el("div", ...members.map(node => nodeCard(node, rates[node.id] ?? 0, mixed, cutOff))),
  ), "--nodes", members.length)));
}

function stateOf(node, cutOff) {
  const silent = cutOff ? "out of touch" : "down";
  if (!node.live) return ["bad", node.leaving ? `${silent}, leaving` : silent];
  if (!node.answered) return ["warn", "live, not reached"];
  if (node.full) return ["bad", "disk full"];
  return node.leaving ? ["warn", "leaving"] : ["good", "live"];
}

function nodeCard(node, rate, withVersion, cutOff) {
  const [tone, state] = stateOf(node, cutOff);
  const ifAnswered = text => node.answered ? text : "–";
  const used = node.capacity ? 1 - node.free / node.capacity : 0;
  return withData(el("article.node",
    el("h4", node.id, el("bdi.note", node.address), el("span.badge", state)),
    el("dl",
      el("div", ...term("Replicas", atLeast(node.partial, node.replicas, count))),
      el("div", ...term("Leaders", ifAnswered(count(node.leaders)))),
      el("div", ...term("Calls/s", ifAnswered(brief(Math.round(rate))))),
      el("div", ...term("Data", atLeast(node.partial, node.bytes, bytes)))),
    withData(bar(used), node.full ? { state: 3 } : used > 0.85 ? { state: 2 } : {}),
    node.capacity ? el("p", el("span", `Disk ${Math.round(100 * used)}% full`), el("span", `${bytes(node.free)} free`)) : el("p", node.answered ? "Disk of unknown size" : "Does not answer"),
    withVersion ? el("p", node.version) : "",
  ), { tone });
}

function showRows(id, rows, ifNone) {
  fill($(id), ...(rows.length > 0 ? rows : [el("p", ifNone)]));
}

const firstKey = shard => Object.assign(keyText(shard.label, "the first keys"), { title: shard.start });

export function showBusiest(shards, partial) {
  showRows("busiest", shards.map(shard => el("div",
    el("b", shardName(shard)), firstKey(shard), bar(shard.load / shards[0].load), el("span", `${count(shard.load)}/s`),
  )), partial ? "No shard within reach is getting calls." : "No shard is getting calls.");
}

export function showChanges(changes, all) {
  const route = ({ from, to }) => from && to ? `${from} → ${to}` : to ? `onto ${to}` : from ? `off ${from}` : "with the next";
  fill($("change-count"), all > changes.length ? `the first ${changes.length} of ${count(all)}` : "");
  showRows("changes", changes.map(change => el("div",
    el("b", shardName(change.shard)), firstKey(change.shard), el("span", route(change)),
    el("span.note", `${change.step} ${change.step === "copying" && change.shard.bytes ? bytes(change.shard.bytes) : ""}`),
  )), "Nothing is moving.");
}
