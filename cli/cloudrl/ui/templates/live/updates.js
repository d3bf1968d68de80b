// Asks the server for the parts that have changed: every second or two, and at each choice.
const find = (selector) => document.querySelector(selector);
const choices = new URLSearchParams(location.search);
const tags = new Map(); // of the parts that are shown
const texts = new Map(); // their lines, to which the next version refers by number
const { address, signature } = find("#offline").dataset;
const home = `/${location.pathname.split("/")[1]}/${address}`; // links are relative to it
let timer, isAsking = false, isOutdated = false, isRefused = false;

const NO_ANSWER = "cloudrl view does not answer, so this page is out of date. It goes on by itself if only the connection broke. If you start cloudrl view again, paste the address that it prints.";
const REFUSED = "The cloudrl view that this page came from has ended, so the page is out of date. Each start makes a new address. Paste that here to go on where you were.";

function choose(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) choices.set(name, value);
    else choices.delete(name);
  }
  update();
}

async function update() {
  clearTimeout(timer);
  isOutdated = isAsking;
  if (isAsking || isRefused) return;
  isAsking = true;
  const query = new URLSearchParams(choices);
  query.set("width", Math.min(Math.max(find("main").clientWidth, 200), 8000));
  query.set("have", [...tags.values()].join(" "));
  let problem = NO_ANSWER;
  try {
    const here = home + (`${choices}` && `?${choices}`);
    if (here !== location.pathname + location.search) history.replaceState(null, "", here); // a browser may refuse, if asked too often
    const reply = await fetch(`${home}parts?${query}`);
    // Once the server has ended, anybody on its machine can answer on its port.
    if (reply.headers.get("Signed-By") !== signature) isRefused = reply.status === 403;
    else if (!reply.ok) problem = await reply.text();
    else {
      show(await reply.json());
      problem = "";
    }
  } catch (error) {
    if (!(error instanceof TypeError)) console.error(error);
  }
  tell(isRefused ? REFUSED : problem, problem === NO_ANSWER);
  isAsking = false;
  if (isOutdated) update();
  else if (!document.hidden) timer = setTimeout(update, find("#unread, #scoring") ? 400 : 1500);
}

function tell(problem, needsAddress) {
  if (find("#offline p").textContent !== problem) find("#offline p").textContent = problem;
  find("#offline").hidden = !problem;
  find("#reconnect").hidden = !needsAddress;
}

function show(parts) {
  const anchor = readersPlace();
  const before = anchor?.getBoundingClientRect().top;
  const heldLog = find("#log") && isBeingRead(find("#log")) ? find("#log") : null;
  for (const [name, [tag, lines]] of Object.entries(parts)) {
    // These show the choices as they were, and would undo the click that came since.
    if (isOutdated && ["pickers", "legend", "experiments"].includes(name)) {
      tags.delete(name);
      continue;
    }
    texts.set(name, lines.map((line) => (typeof line === "number" ? texts.get(name)[line] : line)));
    const wanted = Object.assign(document.createElement("template"), { innerHTML: texts.get(name).join("\n") });
    morph(find(`[data-part=${name}]`), wanted.content);
    tags.set(name, tag);
  }
  const log = find("#log");
  if (parts.run && log === heldLog) tags.delete("run"); // it catches up once it is let go
  else if (parts.run && log) log.scrollTop = log.scrollHeight;
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
  if (Object.keys(parts).length) dispatchEvent(new Event("shown"));
}

// The last part that starts in the window's upper half. It stays put as those above it grow.
function readersPlace() {
  const begun = (each) => each.offsetHeight && each.getBoundingClientRect().top < innerHeight / 2;
  return scrollY ? [...find("main").children].findLast(begun) : null;
}

addEventListener("resize", update);
document.addEventListener("visibilitychange", update);
update();
