// The map of the key space: what stretch it shows, and pointing at it.

import { ask } from "./ask.js";
import { $, el, fill, hideTip, keyText, onChoice, showTip, term, withData } from "./dom.js";
import { atLeast, bytes, count, plural, shardName } from "./format.js";
import { boxOf, layOut, mapHeight, paint, scaleFor, tilesFor } from "./grid.js";

const zoomFactor = 16, pixelsPerCell = 81;
const stateNames = ["healthy", "moving", "short of a replica", "unavailable", "unknown"];
const canvas = $("map");

// zooms is the stretches that were zoomed into, by their shards' places in key order.
const zooms = [];
let by = "load", key = "", changed;
// shown is the last map with the query that it answered, and pointed a cell of it.
let shown, pointed = null;
// seeking says that the map has yet to go to the key's shard. scrolledTo is where the page was when the cell was pointed at.
let seeking = false, scrolledTo;

export const onViewChange = listener => changed = listener;

export function mapQuery() {
  return { ...zooms.at(-1), by, key, cells: Math.floor((canvas.clientWidth || innerWidth) * mapHeight / pixelsPerCell) };
}

export function showMap(map, { shards, unknown_ranges: ranges }, query) {
  shown = { map, query };
  const { most, none } = scaleFor(query.by, map.top), zoomed = map.count < shards;
  $("scale").style.visibility = query.by === "health" ? "hidden" : "";
  $("well").hidden = query.by !== "health";
  fill($("scale"), el("i.swatch.idle"), none, el("i.swatch.gradient"), `up to ${most}`);
  $("unknown").hidden = !map.states.includes("4");
  const parts = ranges > 0 ? `${plural(shards - ranges, "known shard")} and ${plural(ranges, "range")} of unknown shards,` : plural(shards, "shard");
  fill($("extent"), `${parts} in key order`, map.per_cell > 1 ? `, ${count(map.per_cell)} to a cell` : "");
  $("zoomed").hidden = !zoomed;
  fill($("stretch"), `${atLeast(map.partial, map.count, count)} shards, from `, keyText(map.start, "the first key"), " to ", keyText(map.end, "the last key"));
  showFound(map);
  draw();
  if (pointed !== null) describe(pointed);
  if (seeking && query.key === key) goToFound();
}

function showFound({ found: shard, sought, not_sought: refusal }) {
  $("found").hidden = !shard && !refusal;
  $("key").ariaInvalid = Boolean(refusal);
  if (!shard) return fill($("found"), refusal ?? "");
  if (!shard.id) return fill($("found"), keyText(sought), " is on no node that answers.");
  const leader = shard.leader ? `led by ${shard.leader}` : "with no leader";
  const learners = shard.learners ? ` It is being copied to ${shard.learners.join(", ")}.` : "";
  fill($("found"), keyText(sought), " belongs to ", el("b", `shard ${shard.id}`), `, on ${shard.replicas.join(", ")}, ${leader}.${learners}`,
    " That holds the keys from ", keyText(shard.start, "the first"), " up to ", keyText(shard.end, "the last"), ".");
}

// goToFound zooms to the shard that was found, unless it is in view with its label already.
function goToFound() {
  const { map, grid } = shown;
  seeking = false;
  if (!map.found || grid?.labelled && isCell(map.found.place - map.from)) return;
  zooms.length = 0;
  zoomAround(map.found.place, tilesFor(canvas.clientWidth));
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
  scrolledTo = scrollY;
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
    ...(stretch.count > 1 ? [el("h5", `${atLeast(stretch.partial, stretch.count, count)} shards`), el("dl", ...extent(stretch))] : []), ...details(stretch.notable));
}

function extent({ start, end, load, bytes: size, partial }) {
  return [
    ...term("From", keyText(start, "the first key")), ...term("Up to", keyText(end, "the last key")),
    ...term("Load", atLeast(partial, load, calls => `${plural(calls, "call")} a second`)), ...term("Size", atLeast(partial, size, bytes)),
  ];
}

function details(shard) {
  const replicas = (shard.replicas ?? []).map(node => node === shard.leader ? `${node} (leader)` : node);
  return [
    el("h5", withData(el("i.swatch"), { state: shard.state }), shardName(shard), el("span.note", stateNames[shard.state])),
    el("dl", ...extent(shard), ...term("Replicas", replicas.join(", ") || "unknown"),
      ...(shard.learners ? term("Copying to", shard.learners.join(", ")) : []), ...(shard.hottest ? term("Hottest", keyText(shard.hottest)) : [])),
  ];
}

function zoomIn() {
  // Until the last zoom has been drawn, a cell is still one of the view before it.
  const drawn = shown.query.from === zooms.at(-1)?.from && shown.query.count === zooms.at(-1)?.count;
  if (pointed === null || shown.grid.labelled || !drawn) return;
  const { map } = shown, labelled = tilesFor(canvas.clientWidth);
  const shards = Math.floor(map.count / zoomFactor) > 4 * labelled ? Math.floor(map.count / zoomFactor) : labelled;
  zoomAround(map.from + (pointed + 0.5) * map.per_cell, shards);
}

function zoomAround(place, shards) {
  zooms.push({ from: Math.max(0, Math.floor(place - shards / 2)), count: shards });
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
// A double click on the map is one click. A zoom moves things, so its second half may come down on anything.
let pressedMap = false;
for (const type of ["mousedown", "click"]) {
  addEventListener(type, event => {
    if (event.detail <= 1) {
      pressedMap = event.target === canvas;
    } else if (pressedMap) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, { capture: true });
}
// A finger never leaves the map as a mouse does, so the details go when it scrolls or touches something else.
addEventListener("scroll", () => pointed !== null && scrollY !== scrolledTo && point(null));
addEventListener("pointerdown", event => pointed !== null && event.target !== canvas && point(null));
canvas.addEventListener("pointercancel", () => point(null));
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
function seek(event) {
  event.preventDefault();
  key = $("key").value;
  seeking = true;
  if (key === "") zooms.length = 0;
  changed();
}
$("find").addEventListener("submit", seek);
$("key").addEventListener("input", seek);
onChoice($("colouring"), chosen => {
  by = chosen;
  changed();
});
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
