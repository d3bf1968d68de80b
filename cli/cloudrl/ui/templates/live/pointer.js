// What the pointer does on a chart: it reads the values off, picks a curve out, and zooms.
const MOST_READINGS = 10, NEAR = 8; // pixels
const tip = find("#tip"), rule = find("#rule");
const spotlight = document.head.appendChild(document.createElement("style"));
const element = (name, properties) => Object.assign(document.createElement(name), properties);
const counted = (number) => Number(number).toLocaleString("en");
const least = (items, size) => items.reduce((a, b) => (size(b) < size(a) ? b : a), items[0]);
let pointer = null, drag = null;

function pickOut(configuration) {
  const own = `svg.curves .${configuration}`;
  const rules = `svg.curves g:not(.${configuration}) { opacity: .15 }
    ${own} polygon { display: inline } ${own} .mean { opacity: 1; stroke-width: 2 }`;
  const text = configuration ? rules : "";
  if (spotlight.textContent !== text) spotlight.textContent = text;
}

// Gives the pointer's place in a chart's own pixels, kept within its x axis, and the value there.
function locate(chart, { clientX, clientY }) {
  const [low, high, start, end] = chart.dataset.x.split(" ").map(Number);
  const box = chart.getBoundingClientRect(), scale = chart.viewBox.baseVal.width / box.width;
  const x = Math.min(Math.max((clientX - box.left) * scale, start), end);
  const value = low + ((x - start) / (end - start)) * (high - low);
  return { x, y: (clientY - box.top) * scale, value, left: box.left + x / scale, box };
}

// Reads the rows that ui/live/chart.py lists. Values stay text, with the digits that it gave them.
function rowsOf(curve, name) {
  return curve.dataset[name].split(" ").filter(Boolean).map((row) => {
    const [x, y, step, value, origin, amount, ...rest] = row.split(",");
    return { curve, x: +x, y: +y, step, value, origin, amount: +amount, rest };
  });
}

// Says how a value came about, by the numbers of `Origin` in analysis/live_curves.py.
function origin({ curve, step, origin, amount }, runs = 1) {
  const at = "timed" in curve.ownerSVGElement.dataset ? `${counted(step)} s` : `step ${counted(step)}`;
  const some = amount < runs ? `${amount} of ${runs} seeds ` : "";
  return {
    "-1": amount > 1 ? `one of ${counted(amount)} points near ${at}` : `logged at ${at}`,
    0: runs > 1 ? `mean of the points logged at ${at}` : `logged at ${at}`,
    1: `mean of the seeds inside a run, at ${at}`,
    2: `mean of ${counted(amount)} point${amount > 1 ? "s" : ""} near ${at}`,
    3: `${some}read between points, at ${at}`,
    4: `${some}held at the nearest point, at ${at}`,
    5: `smoothed, at ${at}`,
  }[origin];
}

function tipRow(curve, className, name, ...texts) {
  const row = element("tr", { className });
  const swatch = find(`nav .${curve.classList[0]} .key`)?.cloneNode(true) ?? "";
  row.insertCell().append(swatch, curve.querySelector("desc").textContent + name);
  for (const text of texts) row.insertCell().append(text);
  return row;
}

function meanRow(reading, isNearest) {
  const [low, high, runs, lost] = reading.rest;
  const band = Number(low) < Number(high) ? `[${low}, ${high}]` : "";
  const notes = [+runs && origin(reading, +runs), +lost && `${lost} seed${lost > 1 ? "s" : ""} logged no finite number`];
  const texts = [+runs ? reading.value : "no value", band, `n=${runs}`, notes.filter(Boolean).join("; ")];
  return tipRow(reading.curve, isNearest ? "nearest" : "", "", ...texts);
}

function seedRow(reading) {
  const name = JSON.parse(reading.curve.dataset.runs)[reading.rest[0]];
  return tipRow(reading.curve, "single nearest", `, ${name}`, reading.value, "", "", origin(reading));
}

// Gives a curve's value that is nearest to this x, unless the curve does not come as far.
function meanAt(curve, x) {
  const rows = rowsOf(curve, "readings"), nearest = least(rows, (row) => Math.abs(row.x - x));
  const [, , runs, lost] = nearest.rest;
  return x > rows[0].x - NEAR && x < rows.at(-1).x + NEAR && (+runs || +lost) ? [nearest] : [];
}

function point() {
  const under = pointer && document.elementFromPoint(pointer.clientX, pointer.clientY);
  const chart = drag?.chart ?? under?.closest("figure svg.curves");
  tip.hidden = rule.hidden = !chart;
  if (!chart) return pickOut(under?.closest("[data-part=legend] li")?.className);

  const at = locate(chart, pointer), from = drag?.from.left ?? at.left;
  const curves = [...chart.querySelectorAll("g")];
  const height = (reading) => (Number.isNaN(reading.y) ? 1e6 : Math.abs(reading.y - at.y));
  const distance = (reading) => Math.hypot(reading.x - at.x, reading.y - at.y);
  const means = curves.flatMap((curve) => meanAt(curve, at.x)).sort((a, b) => height(a) - height(b));
  const close = curves.flatMap((curve) => rowsOf(curve, "seeds")).filter((each) => distance(each) < NEAR);
  const seed = least(close, distance);
  pickOut((seed ?? means.find((each) => height(each) < NEAR))?.curve.classList[0]);

  const table = element("table"), more = means.length - MOST_READINGS;
  const listed = means.slice(0, MOST_READINGS).sort((a, b) => (a.y || 1e6) - (b.y || 1e6));
  table.append(...listed.map((each) => meanRow(each, !seed && each === means[0])), ...(seed ? [seedRow(seed)] : []));
  tip.replaceChildren(table, more > 0 ? `and ${more} more, further from the pointer` : "");
  tip.hidden = !table.rows.length;

  const fitsRight = at.left + 16 + tip.offsetWidth < document.documentElement.clientWidth;
  const left = fitsRight ? at.left + 16 : Math.max(at.left - 16 - tip.offsetWidth, 0);
  const top = Math.min(pointer.clientY + 16, innerHeight - tip.offsetHeight);
  tip.style.translate = `${left}px ${top}px`;
  rule.style.cssText = `left: ${Math.min(from, at.left)}px; width: ${Math.abs(from - at.left)}px;
    top: ${at.box.top}px; height: ${at.box.height - 22}px`;
}

// Sets one task's range of x, or clears it.
function zoom(task, ...ends) {
  const others = (choices.get("zoom") ?? "").split(" ").filter((each) => each && !each.startsWith(`${task}:`));
  choose({ zoom: [...others, ...(ends.length ? [[task, ...ends].join(":")] : [])].join(" ") });
}

addEventListener("pointermove", (event) => ((pointer = event), point()));
addEventListener("pointerdown", (event) => {
  const chart = event.target.closest("[data-zooms] svg");
  drag = chart && !event.button ? { chart, from: locate(chart, event) } : null;
});
addEventListener("pointerup", (event) => {
  const to = drag && locate(drag.chart, event);
  if (to && Math.abs(to.x - drag.from.x) > NEAR) {
    const [low, high] = [drag.from.value, to.value].sort((a, b) => a - b);
    const parts = "timed" in drag.chart.dataset ? 1000 : 1; // of a second, or of a step
    zoom(drag.chart.parentNode.dataset.zooms, Math.floor(low * parts) / parts, Math.ceil(high * parts) / parts);
  }
  drag = null;
  point();
});
addEventListener("dblclick", ({ target }) => {
  const figure = target.closest("[data-zooms]");
  if (figure) zoom(figure.dataset.zooms);
});
for (const name of ["pointercancel", "pointerleave"]) {
  document.documentElement.addEventListener(name, () => ((pointer = drag = null), point()));
}
for (const name of ["shown", "scroll"]) addEventListener(name, point);
