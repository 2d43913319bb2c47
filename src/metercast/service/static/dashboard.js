// `template` and `config` come from page.js. All of a node's text goes in as text nodes, never as markup.
const byId = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en");
const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);
const words = (name) => name.replaceAll("_", " ");
const UNHEALTHY = ["silent", "stuck", "outside_band"];
const LISTED = 50;
let status = null;
let chosen = null;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function fillPairs(id, pairs) {
  const row = ([name, value]) => element("tr", "", element("td", "label", name), element("td", "", value));
  byId(id).replaceChildren(...pairs.map(row));
}

function moment(stamp) {
  if (!/(Z|[+-]\d\d:\d\d)$/.test(stamp)) return stamp.slice(0, 16).replace("T", " ");
  const options = { timeZone: status.timezone ?? "UTC", dateStyle: "short", timeStyle: "short" };
  return new Date(stamp).toLocaleString("sv", options);
}

function age(seconds) {
  if (seconds < 120) return `${count(seconds)} s`;
  return seconds < 7200 ? `${count(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}

async function get(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (!response.ok) throw Object.assign(new Error((await response.json()).detail), { status: response.status });
  return response.json();
}

function draw(id, { data, layout }, view = "") {
  // The same `uirevision` keeps a reader's zoom through a refresh.
  return Plotly.react(byId(id), data, { template, ...layout, uirevision: id + view }, config);
}

function showStatus() {
  const { learning, accuracy, storage } = status;
  byId("name").textContent = status.name;
  document.title = `${status.name} · metercast`;
  byId("summary").textContent = status.watermark
    ? `Readings every ${status.interval}, up to ${moment(status.watermark)} ${status.timezone ?? ""}`
    : "No readings yet. Send some with: metercast replay meters.csv --to " + location.origin;
  const gain = accuracy.baseline_rmse ? 1 - accuracy.rmse / accuracy.baseline_rmse : null;
  const tiles = [
    [count(status.meters), "meters"],
    [count(status.readings), "readings"],
    [count(status.arrival_rate), "readings a second"],
    [percent(gain && Math.abs(gain)), `${gain < 0 ? "more" : "less"} error than the 7-day mean`],
    [percent(accuracy.coverage), "inside the 80% interval"],
  ];
  const tile = ([figure, caption]) => element("div", "", element("dt", "", figure), element("dd", "", caption));
  byId("tiles").replaceChildren(...tiles.map(tile));
  const drift = learning.drift.at(-1);
  fillPairs("updates", [
    ["Policy", `${learning.policy}, ${learning.training ? "training now" : "waiting for readings"}`],
    ["Updates", `${count(learning.updates)}, of which ${count(learning.rollbacks)} rolled back`],
    ["Last update", `${count(learning.batch)} instances × ${learning.epochs.toFixed(1)} epochs`],
    ["Model age", age(learning.model_age_seconds)],
    ["Waiting", `${count(learning.readings_waiting)} readings, ${count(learning.queue)} instances`],
    ["Readings trained on", percent(learning.trained_share)],
    ["Loss over its usual level", `${learning.loss_ratio.toFixed(2)}×`],
    ["Drift", drift ? `from ${moment(drift.start)}${drift.end ? ` to ${moment(drift.end)}` : ""}` : "none seen"],
  ]);
  const brokers = Object.entries(status.brokers);
  fillPairs("inputs", [
    ...brokers.map(([name, up]) => [name, up ? "connected" : "not connected"]),
    ...Object.entries(status.outcomes).map(([name, rows]) => [name, count(rows)]),
    ...Object.entries(status.rejected).map(([reason, rows]) => [`rejected for ${reason}`, count(rows)]),
  ]);
  warn(storage.fault ?? brokers.filter(([, up]) => !up).map(([name]) => `${name} is not connected.`).join(" "));
}

function showPeers() {
  byId("cluster").hidden = !status.peers.length;
  const rows = status.peers.map((peer) => {
    const fit = peer.as_stand_in;
    const excess = fit && `${fit.excess_rmse < 0 ? "−" : "+"}${Math.abs(100 * fit.excess_rmse).toFixed(1)}%`;
    const standing = peer.served_by ? `${peer.served_by}, standing in` : "no node";
    const cells = [
      ["label", peer.name ?? peer.url],
      peer.fault ? ["label unhealthy", `${peer.up ? "up, but" : "away:"} ${peer.fault}`] : ["label", "up"],
      ["", count(peer.meters)],
      ["", count(peer.profiles)],
      ["label", peer.name === null ? "–" : peer.served_by === peer.name ? "itself" : standing],
      ["", count(peer.readings_held)],
      ["label", fit ? `RMSE ${excess}, ${fit.strategy === "none" ? "plain" : `by ${fit.strategy}`}` : "not measured"],
      ["", `${count(peer.summary_bytes / 1000)} kB`],
    ];
    return element("tr", "", ...cells.map(([kind, text]) => element("td", kind, text)));
  });
  byId("peers").replaceChildren(...rows);
}

function warn(text) {
  Object.assign(byId("alert"), { textContent: text, hidden: !text });
}

async function showMeter() {
  const meter = chosen;
  if (meter === null) return;
  try {
    const figure = await get(`charts/meter?${new URLSearchParams({ id: meter })}`);
    if (meter !== chosen) return;
    byId("meter-title").textContent = `Meter ${meter}`;
    await draw("meter", figure, meter);
  } catch (error) {
    if (error.status === 404) chosen = null;
  }
}

function meterQuery() {
  const states = byId("unhealthy").checked ? UNHEALTHY : [];
  const filters = [["search", byId("search").value], ...states.map((state) => ["health", state])];
  return `v1/meters?${new URLSearchParams([["limit", LISTED], ...filters])}`;
}

let listed = "";
async function showMeters() {
  const query = meterQuery();
  const page = await get(query);
  if (query !== meterQuery()) return;
  const counts = Object.entries(page.counts).sort().map(([state, meters]) => `${count(meters)} ${words(state)}`);
  const shown = page.total > LISTED ? ` The first ${LISTED} of ${count(page.total)} are listed.` : "";
  byId("health-counts").textContent = `${counts.join(", ")}.${shown}`;
  if (chosen === null && page.meters.length) choose(page.meters[0].meter);
  if (listed === (listed = JSON.stringify(page.meters))) return;
  const rows = page.meters.map(({ meter, health, last_reading }) => {
    const button = Object.assign(element("button", "", meter), { onclick: () => choose(meter) });
    const state = element("td", UNHEALTHY.includes(health) ? "label unhealthy" : "label", words(health));
    return element("tr", "", element("td", "label", button), state, element("td", "", moment(last_reading)));
  });
  byId("meters").replaceChildren(...rows);
}

function choose(meter) {
  chosen = meter;
  showMeter();
}

async function refreshStatus() {
  try {
    status = await get("v1/status");
    showStatus();
    showPeers();
    byId("login").hidden = true;
  } catch (error) {
    status = null;
    byId("login").hidden = error.status !== 401;
    if (error.status === 401) byId("summary").textContent = "This node needs its read token.";
    const wrong = sessionStorage.getItem("token") ? "That is not the read token." : "";
    warn(error.status === 401 ? wrong : "The node does not answer.");
  }
  if (status) document.querySelector("main").hidden = !status.watermark;
}

// Each panel waits for its own answer, so a slow one in a large fleet holds up no other.
async function repeat(refresh, seconds, always = false) {
  for (;;) {
    const due = !document.hidden && (always || status?.watermark);
    if (due) await refresh().catch(console.warn);
    await new Promise((resume) => setTimeout(resume, due ? 1000 * seconds : 200));
  }
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  refreshStatus();
});
let typing;
for (const id of ["search", "unhealthy"]) {
  byId(id).addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => showMeters().catch(console.warn), 200);
  });
}
repeat(refreshStatus, 1, true);
repeat(showMeters, 3);
repeat(showMeter, 2);
repeat(async () => draw("accuracy", await get("charts/accuracy")), 2);
repeat(async () => draw("total", await get("charts/total")), 2);
