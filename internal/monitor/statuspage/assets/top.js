// Calls, bytes and waiting by user, by address and by prefix, as shardctl top shows them.

import { ask } from "./ask.js";
import { $, el, fill, keyText, onChoice } from "./dom.js";
import { brief, bytes, micros } from "./format.js";

const view = { by: "calls", depth: 1, addresses: "hosts" };
let asked = 0, shown = 0;

// refreshTop asks apart from the report, so that neither waits for the other. A node's silence is the report's to tell.
export async function refreshTop() {
  const turn = ++asked;
  const top = await ask("top", view).catch(() => null);
  if (!top || turn < shown) return;
  shown = turn;
  const missing = top.silent ? `, without ${top.silent.join(", ")}` : "";
  fill($("top-span"), `in the last ${Math.round(top.seconds)} s${missing}`);
  showTable("top-users", "User", top.users, top.seconds, "no certificate");
  showTable("top-addresses", "Address", top[view.addresses], top.seconds, "unknown");
  showTable("top-prefixes", "Prefix", top.prefixes, top.seconds, "no prefix");
}

const figure = n => n < 10 ? n.toFixed(2) : brief(n);

function showTable(id, title, rows, seconds, unnamed) {
  if (!rows?.length) return fill($(id), el("p", rows ? `No calls by any ${title.toLowerCase()}.` : "Prefixes need an admin's certificate."));
  const head = el("div.note", ...[title, "Calls/s", "Bytes/s", "Waiting"].map(text => el("span", text)));
  const cell = (text, title) => Object.assign(el("span", text), { title });
  fill($(id), head, ...rows.map(row => el("div",
    Object.assign(keyText(row.name, row.others ? "all others" : unnamed), { title: row.name }),
    el("span", figure(row.calls / seconds)),
    cell(bytes((row.bytes_in + row.bytes_out) / seconds), `${bytes(row.bytes_in / seconds)} in, ${bytes(row.bytes_out / seconds)} out`),
    cell(figure(row.wait_us / 1e6 / seconds), row.calls > 0 ? `Calls in the nodes at a time. Each took ${micros(row.wait_us / row.calls)}.` : ""),
  )));
}

for (const name of Object.keys(view)) {
  onChoice($(`top-${name}-choice`), value => {
    view[name] = value;
    refreshTop();
  });
}
