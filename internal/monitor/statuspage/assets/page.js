import { ask } from "./ask.js";
import { showTraffic } from "./charts.js";
import { $, fill } from "./dom.js";
import { showHealth, showSilence, showWaiting } from "./health.js";
import { mapQuery, onViewChange, showMap } from "./map.js";
import { showBusiest, showChanges, showNodes } from "./tables.js";
import { refreshTop } from "./top.js";

const refreshMs = 2000;

let timer, asked = 0;
// heard is when the node last answered, and its name.
let heard;

async function refresh() {
  clearTimeout(timer);
  const turn = ++asked, query = mapQuery();
  const answer = await ask("report", query).catch(error => error);
  if (turn !== asked) return;
  // A page that nobody sees causes no surveys.
  if (!document.hidden) timer = setTimeout(refresh, refreshMs);
  document.body.classList.toggle("stale", answer instanceof Error);
  if (answer instanceof Error) showSilence(answer, heard);
  else show(answer, query);
}

function show(report, query) {
  heard = { at: Date.now(), node: report.node };
  const age = report.age_ms >= 3000 && `surveyed ${Math.round(report.age_ms / 1000)} s ago`;
  fill($("cluster"), report.cluster === "shardd" ? "" : report.cluster);
  fill($("source"), [age, `seen from ${report.node ?? report.address}`, report.version].filter(Boolean).join(" · "));
  for (const part of document.querySelectorAll(".surveyed")) part.hidden = !report.overview;
  if (!report.overview) return showWaiting(report.waiting);
  refreshTop();
  showHealth(report);
  showMap(report.map, report.overview, query);
  showTraffic(report.traffic);
  showNodes(report.overview, report.traffic.nodes ?? {});
  showBusiest(report.overview.busiest ?? [], report.overview.cut_off || report.overview.unknown_ranges > 0);
  showChanges(report.overview.changes ?? [], report.overview.changing);
}

onViewChange(refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
