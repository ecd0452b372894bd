// The map of the key space: what stretch it shows, and pointing at it.

import { ask } from "./ask.js";
import { $, el, fill, hideTip, keyText, onChoice, showTip, term, withData } from "./dom.js";
import { bytes, count, plural, shardName } from "./format.js";
import { boxOf, layOut, mapHeight, paint, scaleFor, tilesFor } from "./grid.js";

const zoomFactor = 16, pixelsPerCell = 81;
const stateNames = ["healthy", "moving", "short of a replica", "unavailable"];
const canvas = $("map");

// zooms is the stretches that were zoomed into, by their shards' places in key order.
const zooms = [];
let by = "load", key = "", changed;
// shown is the last map with the query that it answered, and pointed a cell of it.
let shown, pointed = null;

export const onViewChange = listener => changed = listener;

export function mapQuery() {
  return { ...zooms.at(-1), by, key, cells: Math.floor((canvas.clientWidth || innerWidth) * mapHeight / pixelsPerCell) };
}

export function showMap(map, shards, query) {
  shown = { map, query };
  const { most, none } = scaleFor(query.by, map.top), zoomed = map.count < shards;
  $("scale").style.visibility = query.by === "health" ? "hidden" : "";
  $("well").hidden = query.by !== "health";
  fill($("scale"), el("i.swatch.idle"), none, el("i.swatch.gradient"), `up to ${most}`);
  fill($("extent"), `${plural(shards, "shard")} in key order`, map.per_cell > 1 ? `, ${count(map.per_cell)} to a cell` : "");
  $("zoomed").hidden = !zoomed;
  fill($("stretch"), `${count(map.count)} shards, from `, keyText(map.start, "the first key"), " to ", keyText(map.end, "the last key"));
  showFound(map.found, query.key);
  draw();
  if (pointed !== null) describe(pointed);
}

function showFound(shard, sought) {
  $("found").hidden = !shard;
  if (!shard) return;
  const where = shard.id
    ? [" belongs to ", el("b", `shard ${shard.id}`), `, on ${shard.replicas.join(", ")}, ${shard.leader ? `led by ${shard.leader}` : "with no leader"}.`]
    : [" is on no live node."];
  fill($("found"), keyText(sought), ...where);
}

function draw() {
  if (!shown || !canvas.clientWidth) return;
  const { map, query } = shown, found = map.found ? Math.floor((map.found.place - map.from) / map.per_cell) : null;
  shown.grid = layOut(map, canvas.clientWidth);
  canvas.classList.toggle("zoomable", !shown.grid.labelled);
  paint(canvas, map, shown.grid, query.by, [found, pointed].filter(isCell));
}

const isCell = cell => cell !== null && cell >= 0 && cell < shown.map.values.length;

function point(cell) {
  cell = isCell(cell) ? cell : null;
  if (cell === pointed) return;
  pointed = cell;
  draw();
  if (cell === null) hideTip();
  else describe(cell);
}

let describing = false;

// describe has one question on its way at most, however fast the pointer moves.
async function describe(cell) {
  if (describing) return;
  if (!isCell(cell)) return point(null);
  const { map } = shown, first = cell * map.per_cell;
  describing = true;
  const stretch = await ask("shards", { from: map.from + first, count: Math.min(map.per_cell, map.count - first) }).catch(() => null);
  describing = false;
  if (pointed !== cell) return pointed === null || describe(pointed);
  if (!stretch) return hideTip();
  const [x, y, width, height] = boxOf(shown.grid, cell);
  showTip(canvas, x + width / 2, y + height - 4,
    ...(stretch.count > 1 ? [el("h5", plural(stretch.count, "shard")), el("dl", ...extent(stretch))] : []), ...details(stretch.notable));
}

function extent({ start, end, load, bytes: size }) {
  return [
    ...term("From", keyText(start, "the first key")), ...term("Up to", keyText(end, "the last key")),
    ...term("Load", `${plural(load, "call")} a second`), ...term("Size", bytes(size)),
  ];
}

function details(shard) {
  const replicas = (shard.replicas ?? []).map(node => node === shard.leader ? `${node} (leader)` : node);
  return [
    el("h5", withData(el("i.swatch"), { state: shard.state }), shardName(shard), el("span.note", stateNames[shard.state])),
    el("dl", ...extent(shard), ...term("Replicas", replicas.join(", ") || "none"), ...(shard.hottest ? term("Hottest", keyText(shard.hottest)) : [])),
  ];
}

function zoomIn() {
  if (pointed === null || shown.grid.labelled) return;
  const { map } = shown, labelled = tilesFor(canvas.clientWidth);
  const shards = Math.floor(map.count / zoomFactor) > 4 * labelled ? Math.floor(map.count / zoomFactor) : labelled;
  zooms.push({ from: Math.max(0, map.from + Math.floor((pointed + 0.5) * map.per_cell - shards / 2)), count: shards });
  point(null);
  changed();
}

function zoomOut() {
  zooms.pop();
  point(null);
  changed();
}

function pointAt({ offsetX, offsetY }) {
  const { columns, width, height } = shown.grid, column = Math.floor(offsetX / width);
  point(column < columns ? Math.floor(offsetY / height) * columns + column : null);
}

canvas.addEventListener("pointermove", pointAt);
canvas.addEventListener("click", event => {
  pointAt(event);
  zoomIn();
});
canvas.addEventListener("mouseleave", () => point(null));
canvas.addEventListener("blur", () => point(null));
canvas.addEventListener("keydown", event => {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -shown.grid.columns, ArrowDown: shown.grid.columns }[event.key];
  if (event.key === "Enter") zoomIn();
  if (event.key === "Escape") zoomOut();
  if (!step) return;
  event.preventDefault();
  point(pointed === null ? 0 : isCell(pointed + step) ? pointed + step : pointed);
});
$("zoom-out").addEventListener("click", zoomOut);
$("find").addEventListener("submit", event => event.preventDefault());
$("key").addEventListener("input", () => {
  key = $("key").value;
  zooms.length = 0;
  changed();
});
onChoice($("colouring"), chosen => {
  by = chosen;
  changed();
});
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
