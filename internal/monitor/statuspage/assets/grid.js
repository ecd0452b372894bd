// Lays the map's cells out in rows, like text, and paints them.

import { brush, theme } from "./dom.js";
import { bytes, count, roundUp } from "./format.js";

export const mapHeight = 264;
const tileWidth = 112, tileHeight = 56, mostTileRows = 7;
const well = "0", unavailable = "3", unknown = "4";
const darkInk = "#000", lightInk = "#fff";

// tilesFor is how many labelled cells fill the map.
export const tilesFor = width => Math.floor(width / tileWidth) * 5;

// layOut gives cells the room for a label where it can, and else makes them square.
export function layOut(map, width) {
  const cells = map.values.length, fitting = Math.floor(width / tileWidth);
  if (map.labels && cells <= fitting * mostTileRows) {
    const rows = Math.ceil(cells / fitting), columns = Math.ceil(cells / rows);
    return { columns, rows, width: (width + 4) / columns, height: tileHeight + 4, gap: 4, labelled: true };
  }
  // Small cells are whole pixels wide, or their gaps would show as stripes.
  const side = Math.max(3, Math.min(44, Math.floor(Math.sqrt(width * mapHeight / cells)))), gap = side > 24 ? 3 : side > 10 ? 2 : 1;
  const columns = Math.floor((width + gap) / side);
  return { columns, rows: Math.ceil(cells / columns), width: side > 10 ? (width + gap) / columns : side, height: side, gap };
}

export function boxOf(grid, cell) {
  const column = cell % grid.columns, x = Math.round(column * grid.width);
  return [x, Math.floor(cell / grid.columns) * grid.height, Math.round((column + 1) * grid.width) - x - grid.gap, grid.height - grid.gap];
}

// scaleFor goes by the square root, so that a hot shard stands out and the others still differ.
export function scaleFor(by, top) {
  const [none, most, format] = by === "size"
    ? ["empty", Math.max(top, 1024), bytes]
    : ["idle", roundUp(Math.max(top, 20)), calls => `${count(calls)}/s`];
  return { none, most: format(most), format, share: value => Math.sqrt(value / most) };
}

// shades blends the theme's ramp into many steps, each with an ink that can be read on it.
function shades() {
  const stops = [0, 1, 2, 3, 4].map(i => theme(`ramp-${i}`).match(/\w\w/g).map(pair => parseInt(pair, 16)));
  return Array.from({ length: 65 }, (_, step) => {
    const below = Math.min(step >> 4, 3), part = step / 16 - below;
    const [r, g, b] = stops[below].map((channel, i) => Math.round(channel + (stops[below + 1][i] - channel) * part));
    return { paint: `rgb(${r} ${g} ${b})`, ink: inkOn(r, g, b) };
  });
}

// inkOn picks the ink with more contrast, by WCAG's relative luminance. At the turning point either has 4.58:1.
function inkOn(...channels) {
  const [r, g, b] = channels.map(channel => ((channel / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b > 0.179 ? darkInk : lightInk;
}

export function paint(canvas, map, grid, by, ringed) {
  const pen = brush(canvas, grid.rows * grid.height - grid.gap), scale = scaleFor(by, map.top), ramp = shades();
  const idle = { paint: theme("idle"), ink: theme("soft") }, fonts = { key: `500 11.5px ${theme("mono")}`, value: `600 12.5px ${theme("sans")}` };
  const states = [theme("ink"), darkInk, darkInk, darkInk, darkInk].map((ink, state) => ({ paint: theme(`state-${state}`), ink }));
  map.values.forEach((value, cell) => {
    const state = map.states[cell], box = boxOf(grid, cell), plain = by === "health" || state === unavailable || state === unknown;
    const shade = plain ? states[state] : value > 0 ? ramp[Math.round(64 * scale.share(value))] : idle;
    fillBox(pen, box, shade.paint);
    if (!plain && state !== well) mark(pen, box, states[state].paint, grid.labelled);
    if (!grid.labelled) return;
    const figure = map.obscure?.includes(cell) ? "unknown" : value > 0 ? scale.format(value) : scale.none;
    label(pen, box, shade.ink, fonts, map.labels[cell] || "(first)", figure);
  });
  Object.assign(pen, { strokeStyle: theme("ink"), lineWidth: 2 });
  for (const [x, y, width, height] of ringed.map(cell => boxOf(grid, cell))) {
    const inset = height > 10 ? 1 : 0;
    pen.beginPath();
    pen.roundRect(x + inset, y + inset, width - 2 * inset, height - 2 * inset, Math.min(5, height / 5));
    pen.stroke();
  }
}

function fillBox(pen, box, colour) {
  pen.fillStyle = colour;
  if (box[3] < 8) return pen.fillRect(...box);
  pen.beginPath();
  pen.roundRect(...box, Math.min(6, box[3] / 5));
  pen.fill();
}

// mark shows a state and leaves the cell's own colour to be seen.
function mark(pen, [x, y, width, height], colour, labelled) {
  const side = labelled ? 10 : Math.min(10, Math.round(height / 2));
  const corner = labelled ? [x + width - side - 9, y + height - side - 11] : [x + Math.floor((width - side) / 2), y + Math.floor((height - side) / 2)];
  fillBox(pen, [...corner, side, side], colour);
}

function label(pen, [x, y, width], ink, fonts, key, value) {
  Object.assign(pen, { fillStyle: ink, font: fonts.key });
  // Neighbours share how their keys begin, so it is the middle that is left out.
  const room = Math.floor((width - 18) / pen.measureText("0").width), letters = [...key], head = Math.floor(room / 2) - 1;
  const fitted = letters.length <= room ? key : [...letters.slice(0, head), "…", ...letters.slice(head + 1 - room)].join("");
  pen.fillText(fitted, x + 9, y + 21, width - 18);
  pen.font = fonts.value;
  pen.fillText(value, x + 9, y + 44);
}
