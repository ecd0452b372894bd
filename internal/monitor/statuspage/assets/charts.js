// Throughput and latency over time.

import { $, brush, el, fill, hideTip, onChoice, showTip, term, theme, withVariable } from "./dom.js";
import { atLeast, brief, clock, micros, roundUp } from "./format.js";

const height = 168, left = 52, top = 8, bottom = 22;

// An axis has its grid lines, and places a value between 0 at the bottom and 1 at the top.
function linear(values) {
  const most = Math.max(4, ...values), step = roundUp(most / 4), steps = Math.ceil(most / step);
  return { ticks: Array.from({ length: steps + 1 }, (_, i) => i * step), place: value => value / (steps * step) };
}

// logarithmic keeps one slow moment from flattening all the others.
function logarithmic(values) {
  const powers = (values.some(Boolean) ? values.filter(Boolean) : [500, 5000]).map(Math.log10);
  const low = Math.floor(Math.min(...powers)), decades = Math.max(2, Math.ceil(Math.max(...powers)) - low);
  return { ticks: Array.from({ length: decades + 1 }, (_, i) => 10 ** (low + i)), place: value => (Math.log10(value) - low) / decades };
}

const charts = [
  {
    id: "throughput", format: brief, axis: linear,
    lines: [{ name: "Reads", kind: "reads", field: "rate", filled: true }, { name: "Writes", kind: "writes", field: "rate", filled: true }],
  },
  {
    id: "latency", format: micros, axis: logarithmic, zeroIsNone: true,
    lines: [
      { name: "Read p50", kind: "reads", field: "p50" }, { name: "p99", title: "Read p99", kind: "reads", field: "p99", dashed: true },
      { name: "Write p50", kind: "writes", field: "p50" }, { name: "p99", title: "Write p99", kind: "writes", field: "p99", dashed: true },
    ],
  },
];

let traffic, minutes = 5;

const points = () => minutes * 60000 / traffic.step_ms;
const valuesOf = line => traffic[line.kind][line.field].slice(-points());
const timeOf = i => traffic.end_ms - (points() - 1 - i) * traffic.step_ms;
const missing = i => missingAt(traffic, i - points());

// missingAt names the nodes whose traffic is not known at a point, which is counted back from -1 for the last.
export function missingAt({ gaps = [], reads }, back) {
  const i = reads.rate.length + back;
  return gaps.find(gap => gap.from <= i && i < gap.to)?.nodes ?? [];
}

function reading(chart, line, i) {
  const value = valuesOf(line)[i];
  if (chart.zeroIsNone) return value ? chart.format(value) : "–";
  return atLeast(missing(i).length > 0, value, chart.format);
}

export function showTraffic(latest = traffic) {
  traffic = latest;
  if (traffic) charts.forEach(draw);
}

function draw(chart) {
  const canvas = $(chart.id), pen = brush(canvas, height), right = canvas.clientWidth - 4;
  const axis = chart.axis(chart.lines.flatMap(valuesOf));
  const x = i => left + (right - left) * i / (points() - 1);
  const y = value => top + (height - top - bottom) * (1 - axis.place(value));

  Object.assign(pen, { font: `11px ${theme("sans")}`, textAlign: "right", textBaseline: "middle" });
  for (const value of axis.ticks) {
    pen.fillStyle = theme("line");
    pen.fillRect(left, Math.round(y(value)), right - left, 1);
    pen.fillStyle = theme("soft");
    pen.fillText(chart.format(value), left - 8, y(value));
  }
  const everyMs = { 1: 20000, 5: 60000, 10: 120000 }[minutes];
  pen.textAlign = "center";
  for (let i = 0; i < points(); i++) {
    if (timeOf(i) % everyMs === 0 && x(i) < right - 22) pen.fillText(clock(timeOf(i)).slice(0, minutes > 1 ? 5 : 8), x(i), height - 7);
  }
  const absentees = hatchGaps(pen, x, right);
  for (const line of chart.lines) drawLine(pen, chart, line, x, y);
  if (chart.pointer) point(pen, chart, Math.round((points() - 1) * (chart.pointer.x - left) / (right - left)), x);

  fill($(`${chart.id}-legend`), ...chart.lines.map(line => el("span",
    withVariable(el(line.dashed ? "i.stroke.dashed" : "i.stroke"), "--mark", `var(--${line.kind})`), line.name, el("b", reading(chart, line, points() - 1)))),
  absentees.length > 0 ? el("span", el("i.swatch.hatched"), `Incomplete, without ${absentees.join(", ")}`) : "");
}

// hatchGaps marks the periods in view that lack some node's traffic, and names those nodes.
function hatchGaps(pen, x, right) {
  const hidden = traffic.reads.rate.length - points(), depth = height - top - bottom;
  const gaps = (traffic.gaps ?? []).filter(gap => gap.to > hidden), periods = new Path2D(), stripes = new Path2D();
  for (const gap of gaps) {
    const from = Math.max(left, x(gap.from - hidden - 0.5)), to = Math.min(right, x(gap.to - hidden - 0.5));
    periods.rect(from, top, to - from, depth);
  }
  for (let at = left - depth; at < right; at += 9) {
    stripes.moveTo(at, top + depth);
    stripes.lineTo(at + depth, top);
  }
  pen.save();
  pen.clip(periods);
  Object.assign(pen, { strokeStyle: theme("hatch"), lineWidth: 2.5 });
  pen.stroke(stripes);
  pen.restore();
  return [...new Set(gaps.flatMap(gap => gap.nodes))];
}

function drawLine(pen, chart, line, x, y) {
  const path = new Path2D(), colour = theme(line.kind), values = valuesOf(line);
  // Where traffic is missing, a zero is no measurement.
  const absent = i => i < 0 || !values[i] && (chart.zeroIsNone || missing(i).length > 0);
  values.forEach((value, i) => {
    if (absent(i)) return;
    // The short lead makes a lone point visible.
    if (absent(i - 1)) path.moveTo(x(i) - 1, y(value));
    path.lineTo(x(i), y(value));
  });
  Object.assign(pen, { strokeStyle: colour, lineWidth: line.dashed ? 1.4 : 1.8, lineJoin: "round", lineCap: "round" });
  pen.setLineDash(line.dashed ? [1.5, 3.5] : []);
  pen.stroke(path);
  if (line.filled) {
    const area = new Path2D();
    area.moveTo(x(0), y(0));
    values.forEach((value, i) => area.lineTo(x(i), y(value)));
    area.lineTo(x(values.length - 1), y(0));
    pen.fillStyle = `${colour}1c`;
    pen.fill(area);
  }
}

function point(pen, chart, nearest, x) {
  const i = Math.max(0, Math.min(points() - 1, nearest));
  pen.fillStyle = theme("soft");
  pen.fillRect(Math.round(x(i)), top, 1, height - top - bottom);
  showTip($(chart.id), x(i), chart.pointer.y,
    el("h5", clock(timeOf(i))), el("dl", ...chart.lines.flatMap(line => term(line.title ?? line.name, reading(chart, line, i)))),
    missing(i).length > 0 ? el("p.note", `Without ${missing(i).join(", ")}`) : "");
}

for (const chart of charts) {
  $(chart.id).addEventListener("pointermove", event => {
    chart.pointer = { x: event.offsetX, y: event.offsetY };
    draw(chart);
  });
  $(chart.id).addEventListener("pointerleave", () => {
    chart.pointer = null;
    hideTip();
    draw(chart);
  });
}
onChoice($("window"), chosen => {
  minutes = Number(chosen);
  showTraffic();
});
addEventListener("resize", () => showTraffic());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => showTraffic());
