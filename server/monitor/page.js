// Draws state.json once a second. Whatever comes from there goes into the page as text nodes.
"use strict";

function node(tag, attributes, ...children) {
  const drawn = ["svg", "line", "polyline", "circle", "text"].includes(tag);
  const element = drawn
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function table(heads, rows, otherwise) {
  if (rows.length === 0) return node("span", { class: "faint" }, otherwise);
  const row = (tag, cells) => node("tr", {}, ...cells.map((cell) => node(tag, {}, cell)));
  return node("table", {}, row("th", heads), ...rows.map((cells) => row("td", cells)));
}

const whole = (value) => Math.round(value).toLocaleString("en");
const short = (value) => (Math.abs(value) >= 1000 ? whole(value) : String(+Number(value).toPrecision(3)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const rate = (bytesPerSecond) => `${short(8e-6 * bytesPerSecond)} Mbit/s`;
const state = (job) => node("span", { class: job.state }, job.state.toLowerCase());

function bytes(count) {
  const power = Math.min(Math.max(Math.floor(Math.log10(count) / 3), 0), 4);
  return `${short(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function testFigure({ metrics = {} }) {
  if ("rmse" in metrics) return `RMSE ${short(metrics.rmse)}`;
  if ("recall" in metrics) return `recall@${metrics.top} ${metrics.recall.toFixed(4)}`;
  if ("auc" in metrics) return `AUC ${metrics.auc.toFixed(4)}`;
  return "accuracy" in metrics ? percent(metrics.accuracy) : "–";
}

function chart([name, points]) {
  const [left, right, top, bottom] = [44, 264, 8, 104];
  const values = points.map((point) => point[1]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const [lastStep, last] = points.at(-1);
  const x = (step) => left + ((right - left) * step) / lastStep;
  const y = (value) => bottom - (bottom - top) * (high > low ? (value - low) / (high - low) : 0.5);
  const level = (value) => [
    node("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    node("text", { x: left - 5, y: y(value) + 3, "text-anchor": "end" }, short(value)),
  ];
  return node("figure", {},
    node("figcaption", {}, name.replace("/", ": ").replaceAll("_", " "), node("b", {}, short(last))),
    node("svg", { viewBox: "0 0 270 122", role: "img", "aria-label": name },
      ...[...new Set([low, (low + high) / 2, high])].flatMap(level),
      node("text", { x: left, y: 119 }, "0"),
      node("text", { x: right, y: 119, "text-anchor": "end" }, `step ${whole(lastStep)}`),
      node("polyline", { points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ") }),
      node("circle", { cx: x(lastStep), cy: y(last), r: 2.5 })));
}

function workerRow(worker) {
  const seconds = Math.max(worker.train_seconds, 1e-9);
  const [waits, codes] = [worker.wait_seconds / seconds, worker.coding_seconds / seconds];
  const parts = Object.entries({ computes: 1 - waits - codes, codes, waits }).map(([kind, share]) => {
    const part = node("span", { class: kind, title: `${kind} ${percent(share)}` });
    part.style.width = percent(share);
    return part;
  });
  const sent = worker.bytes_pushed / seconds;
  const capacity = worker.tuning?.bytes_per_second;
  return [worker.name, whole(worker.examples_per_second), percent(worker.share),
    whole(worker.lag_rounds), whole(worker.late_updates), node("div", { class: "bar" }, ...parts),
    percent(waits), rate(sent), rate(worker.bytes_pulled / seconds),
    capacity ? percent(sent / capacity) : "–", worker.waiting_for];
}

function details(job) {
  const moved = job.bytes_pushed + job.bytes_pulled;
  const saved = job.dense_bytes - moved;
  const figures = [
    [whole(job.steps), "steps"],
    [whole(job.examples_per_second), "examples a second"],
    [testFigure(job), "on the test data"],
    [percent(job.wait_fraction), "of the time waiting"],
    [bytes(moved), "moved"],
    saved > moved ? [bytes(saved), `saved: ${whole(job.dense_bytes / moved)} times fewer`] : ["–", "saved"],
  ];
  const note = job.error || job.bottleneck || (job.waiting_for && `It is waiting for ${job.waiting_for}.`);
  const curves = Object.entries(job.curves ?? {}).filter(([, points]) => points.length > 0);
  return [
    node("h2", {}, job.name, " ", node("span", { class: "faint" }, job.id), " ", state(job)),
    node("p", { id: "bottleneck" }, note),
    node("p", { class: "FAILED" }, job.warning),
    node("div", { class: "figures" },
      ...figures.map(([value, label]) => node("div", {}, node("b", {}, value), node("span", { class: "faint" }, label)))),
    node("div", { class: "curves" }, ...curves.reverse().map(chart)),
    node("div", {}, table(
      ["Worker", "Examples/s", "Share", "Rounds behind", "Late updates", "Compute, encode, wait",
        "Waits", "Sends", "Receives", "Link use", "Waiting for"],
      job.workers.map(workerRow), "")),
  ];
}

function draw(cluster) {
  const show = (id, ...children) => document.getElementById(id).replaceChildren(...children);
  const jobs = [...cluster.jobs].reverse();
  const count = (role) => cluster.members.filter((member) => member.role === role).length;
  show("summary", `${count("WORKER")} workers, ${count("SHARD")} shards · release ${cluster.version}`);
  const chosen = jobs.find((job) => `#${job.id}` === location.hash)
    ?? jobs.find((job) => job.state === "RUNNING") ?? jobs[0];
  show("job", ...(chosen ? details(chosen) : []));
  show("jobs", table(["Job", "Name", "State", "Steps", "Loss", "Test", "Note"],
    jobs.map((job) => [node("a", { href: `#${job.id}` }, job.id), job.name, state(job), whole(job.steps),
      job.train_loss ? short(job.train_loss) : "–", testFigure(job),
      job.waiting_for ? `waiting for ${job.waiting_for}` : job.error || job.warning]),
    "None yet. Submit one with tandem submit."));
  const faults = jobs.flatMap((job) => (job.faults ?? []).map((fault) => ({ ...fault, id: job.id })));
  show("faults", table(["When", "Job", "What"],
    faults.sort((a, b) => b.time - a.time).slice(0, 10)
      .map((fault) => [new Date(1000 * fault.time).toLocaleString(), fault.id, fault.text]),
    "None."));
  show("members", table(["Member", "Role", "Jobs", "Peak memory", "Device or addresses", "Release"],
    cluster.members.map((member) => [member.name, member.role.toLowerCase(), member.jobs.join(", "),
      bytes(member.peak_memory_bytes), member.device || member.addresses.join(", "), member.version]),
    "None is up."));
}

async function refresh() {
  const outage = document.getElementById("outage");
  try {
    const response = await fetch("state.json", { signal: AbortSignal.timeout(5000) });
    if (!response.ok) throw new Error(await response.text());
    draw(await response.json());
    outage.textContent = "";
  } catch (error) {
    outage.textContent = `Out of date: ${error.message}`;
  }
}

addEventListener("hashchange", refresh);
(async function repeat() {
  await refresh();
  setTimeout(repeat, 1000);
})();
