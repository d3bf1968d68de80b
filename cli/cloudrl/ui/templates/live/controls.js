// Turns what the reader types and clicks into choices.
const boxes = () => [...document.querySelectorAll("[name=shown]")];
const hidden = () => boxes().filter((box) => !box.checked).map((box) => box.value).join(" ");
const metricBoxes = () => [...document.querySelectorAll("[name=picked]")];
const picked = () => [choices.get("metric") ?? metricBoxes()[0].value, ...(choices.get("also")?.split("\n") ?? [])];

// The last metric cannot be taken away.
function pick(wanted) {
  const metrics = wanted.length ? [...new Set(wanted)] : picked();
  for (const box of metricBoxes()) box.checked = metrics.includes(box.value);
  choose({ metric: metrics[0], also: metrics.slice(1).join("\n") });
}

addEventListener("input", ({ target: { name, value, type, checked } }) => {
  if (name === "smooth") find("#share").textContent = `${Math.round(value * 100)}%`;
  if (name === "shown") choose({ hide: hidden() });
  else if (name === "picked") pick(checked ? [...picked(), value] : picked().filter((each) => each !== value));
  else if (name === "x") choose({ x: value, zoom: "" });
  else choose({ [name]: type === "checkbox" ? checked : value });
});

// A button says what it chooses, as in data-sort="-score".
addEventListener("click", ({ target }) => {
  const button = target.closest("button, tr");
  const changes = { ...button?.closest("tr")?.dataset, ...button?.dataset };
  if ("show" in changes) {
    for (const box of boxes()) box.checked = ["all", box.value].includes(changes.show);
    choose({ hide: hidden() });
  } else if (changes.only || changes.add) {
    pick(changes.only ? [changes.only] : [...picked(), changes.add]);
  } else if (changes.unzoom) {
    zoom(changes.unzoom);
  } else if (Object.keys(changes).length) {
    choose(changes);
  }
  if ("filter" in changes) {
    find("[name=filter]").value = changes.filter;
    find("#runs").scrollIntoView();
  }
  if (changes.only || changes.add || changes.task) find("[data-part=curves]").scrollIntoView({ block: "nearest" });
});

addEventListener("keydown", ({ key }) => key === "Escape" && choose({ run: "" }));
