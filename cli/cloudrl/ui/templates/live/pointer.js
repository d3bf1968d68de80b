// What the pointer does on a chart: it reads the values off, picks a curve out, and zooms.
const MOST_READINGS = 10;
const tip = find("#tip"), rule = find("#rule");
const spotlight = document.head.appendChild(document.createElement("style"));
const numbers = (text) => text.split(/[ ,]/).map(Number);
const figure = (value) => Number(value.toPrecision(4)).toLocaleString("en", { maximumSignificantDigits: 4 });
const element = (name, properties) => Object.assign(document.createElement(name), properties);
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
  const [low, high, start, end] = numbers(chart.dataset.x);
  const box = chart.getBoundingClientRect(), scale = chart.viewBox.baseVal.width / box.width;
  const x = Math.min(Math.max((clientX - box.left) * scale, start), end);
  const value = low + ((x - start) / (end - start)) * (high - low);
  return { x, y: (clientY - box.top) * scale, value, left: box.left + x / scale, box };
}

function readingAt(curve, x) {
  const [start, end] = numbers(curve.dataset.span), readings = curve.dataset.readings.split(" ");
  if (x < start - 8 || x > end + 8) return [];
  const share = Math.min(Math.max((x - start) / (end - start) || 0, 0), 1);
  const [mean, below, above, count] = numbers(readings[Math.round(share * (readings.length - 1))]);
  if (!count) return [];
  const points = [...curve.querySelectorAll(".mean")].flatMap((line) => [...line.points]);
  const { y } = points.reduce((a, b) => (Math.abs(b.x - x) < Math.abs(a.x - x) ? b : a));
  return [{ curve, mean, below, above, count, y }];
}

function line({ curve, mean, below, above, count }, isNearest) {
  const band = below === above ? `± ${figure(above)}` : `−${figure(below)} +${figure(above)}`;
  const row = element("tr", { className: isNearest ? "nearest" : "" });
  const swatch = element("span", { className: "swatch" });
  swatch.style.color = curve.getAttribute("color");
  row.insertCell().append(swatch, curve.querySelector("desc").textContent);
  for (const text of [figure(mean), below || above ? band : "", `n=${count}`]) row.insertCell().append(text);
  return row;
}

function point() {
  const under = pointer && document.elementFromPoint(pointer.clientX, pointer.clientY);
  const chart = drag?.chart ?? under?.closest("figure svg");
  tip.hidden = rule.hidden = !chart;
  if (!chart) return pickOut(under?.closest("nav li")?.className);

  const at = locate(chart, pointer), from = drag?.from.left ?? at.left;
  const distance = (reading) => Math.abs(reading.y - at.y);
  const readings = [...chart.querySelectorAll("g")].flatMap((curve) => readingAt(curve, at.x));
  const near = readings.sort((a, b) => distance(a) - distance(b)).slice(0, MOST_READINGS);
  pickOut(near.length && distance(near[0]) < 6 && near[0].curve.classList[0]);
  const table = element("table");
  table.append(...near.toSorted((a, b) => b.mean - a.mean).map((each) => line(each, each === near[0])));
  tip.replaceChildren(`${chart.parentNode.dataset.label} ${figure(at.value)}`, table);

  const fitsRight = at.left + 16 + tip.offsetWidth < document.documentElement.clientWidth;
  const left = fitsRight ? at.left + 16 : Math.max(at.left - 16 - tip.offsetWidth, 0);
  const top = Math.min(pointer.clientY + 16, innerHeight - tip.offsetHeight);
  tip.style.translate = `${left}px ${top}px`;
  rule.style.cssText = `left: ${Math.min(from, at.left)}px; width: ${Math.abs(from - at.left)}px;
    top: ${at.box.top}px; height: ${at.box.height - 22}px`;
}

addEventListener("pointermove", (event) => ((pointer = event), point()));
addEventListener("pointerdown", (event) => {
  const chart = event.target.closest("figure svg");
  drag = chart && !event.button ? { chart, from: locate(chart, event) } : null;
});
addEventListener("pointerup", (event) => {
  const to = drag && locate(drag.chart, event);
  if (to && Math.abs(to.x - drag.from.x) > 8) {
    const unit = drag.chart.parentNode.dataset.unit;
    choose({ zoom: [drag.from, to].map(({ value }) => Number((value * unit).toPrecision(9))).join(" ") });
  }
  drag = null;
  point();
});
addEventListener("dblclick", ({ target }) => target.closest("figure svg") && choose({ zoom: "" }));
for (const name of ["pointercancel", "pointerleave"]) {
  document.documentElement.addEventListener(name, () => ((pointer = drag = null), point()));
}
for (const name of ["shown", "scroll"]) addEventListener(name, point);
